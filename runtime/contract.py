"""What a backend is handed, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output. `dtype` is a name of numpy or ml_dtypes, or `string`; None is unknown."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    kind: str = "tensor"

    @property
    def static(self) -> bool:
        """Whether this is a tensor whose every dimension is known."""
        return self.kind == "tensor" and self.shape is not None and all(type(d) is int for d in self.shape)


@dataclass(frozen=True, eq=False)
class Submodel:
    """A model for one device. Its ports are bound by position, since runtimes rename them.

    `model` is an `onnx.ModelProto` or an `openvino.Model`. An external weight in an ONNX submodel has
    the absolute, link-free path of its file as its location, and always an offset and a length.
    """

    format: str
    model: Any
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Refusal(Exception):
    """A device will not take a submodel. The message is in the runtime's words, where it has any.

    `nodes` names the nodes at fault if the runtime tells them; otherwise the caller must bisect. There
    may be more at fault than it names. `reasons` has each one's own words, where they differ.
    """

    def __init__(
        self,
        reason: str,
        nodes: Sequence[str] = (),
        out_of_memory: bool = False,
        reasons: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.reasons = dict(reasons or {})
        self.nodes = tuple(nodes)
        self.out_of_memory = out_of_memory


class Unavailable(Exception):
    """A device is not on this machine, or its runtime cannot load it."""


@dataclass(frozen=True)
class Traits:
    """Facts about a device that hold for every model."""

    name: str
    """Resolved, such as `OV:GPU.1` or `ORT:QNN`."""
    kind: str
    """`CPU`, `GPU` or `NPU`."""
    hardware: str
    version: str
    """Of the package that computes: the plugin if there is one, else the runtime."""
    formats: tuple[str, ...]
    simulated: bool = False
    """A vendor's simulator or a software adapter stands in for the hardware."""
    float32_as: str = "float32"
    """What float32 is computed in, with the options in force."""
    wide_types: bool = True
    """False if int64, uint64 and float64 are computed in 32 bits."""
    passes_sequences: bool = False
    memory: int | None = None
    """Bytes of its own memory, if it reports any."""


@dataclass(frozen=True)
class Tuning:
    """How a compiled submodel will be used."""

    chained: bool = False
    """Other submodels run before or after it, so it must not hold on to cores."""
    overlapped: bool = False
    """Several calls are in flight at once, so submodels of one device must not take turns."""
    cache_dir: Path | None = None
    """Where the runtime may keep its own compiled blobs."""
    profile: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Options for this submodel alone, on top of the device's."""


class Executable(Protocol):
    """A compiled submodel.

    A tensor is a numpy array: strings are objects, and narrow types such as bfloat16 and int4 are those
    of ml_dtypes. A sequence is a list, a map a dict, and an empty optional None.
    """

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Outputs by position. Safe from several threads; inputs are only read, results are the caller's."""


class Backend(Protocol):
    """One device, with its options. It answers for, compiles and runs the submodel that it is handed."""

    @property
    def traits(self) -> Traits: ...

    def query(self, submodel: Submodel) -> None:
        """Raise `Refusal` unless the device itself claims every node."""

    def compile(self, submodel: Submodel, tuning: Tuning) -> Executable:
        """Raise `Refusal` if that fails, or if any node would run on another device."""
