"""What a backend is handed, and what it answers."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable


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
    may be more at fault, unless it `names_all`. `reasons` has each one's own words, where they differ.
    """

    def __init__(
        self,
        reason: str,
        nodes: Sequence[str] = (),
        out_of_memory: bool = False,
        reasons: Mapping[str, str] | None = None,
        names_all: bool = False,
    ) -> None:
        super().__init__(reason)
        self.names_all = names_all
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
    export: bool = False
    """Its compiled blob will be asked for."""
    profile: bool = False
    """The times of its nodes will be asked for."""
    half: str | None = None
    """`float16` or `bfloat16`, if the submodel is meant to compute in that."""


class Executable(Protocol):
    """A compiled submodel.

    A tensor is a numpy array: strings are objects, and narrow types such as bfloat16 and int4 are those
    of ml_dtypes. A sequence is a list, a map a dict, and an empty optional None.
    """

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Outputs by position. Safe from several threads; inputs are only read, results are the caller's."""


@runtime_checkable
class Binds(Protocol):
    """An executable that can work in place on buffers of the host."""

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[[], Any]:
        """One native call that reads and fills these arrays. It serves one thread at a time."""


@runtime_checkable
class Resident(Protocol):
    """A value in memory other than the host's."""

    def fetch(self) -> Any:
        """A copy on the host."""


@runtime_checkable
class Keeps(Protocol):
    """An executable with memory of its own, which it shares with all others whose `memory` is equal."""

    @property
    def memory(self) -> Hashable: ...

    def run_keeping(self, inputs: Sequence[Any], keep: Collection[int]) -> list[Any]:
        """As `run`, but inputs may be `Resident` there, and so are the outputs at the positions `keep`."""


@runtime_checkable
class Exports(Protocol):
    def export(self) -> bytes | None:
        """What `Backend.restore` takes, if it was compiled with `Tuning.export` and the runtime has any."""


@runtime_checkable
class Profiles(Protocol):
    def node_seconds(self, inputs: Sequence[Any]) -> dict[str, float]:
        """The runtime's own times for one run, by its own names for nodes. Needs `Tuning.profile`."""


class Backend(Protocol):
    """One device, with its options. It answers for, compiles and runs the submodel that it is handed."""

    @property
    def traits(self) -> Traits: ...

    def query(self, submodel: Submodel) -> None:
        """Raise `Refusal` unless the device itself claims every node."""

    def compile(self, submodel: Submodel, tuning: Tuning) -> Executable:
        """Raise `Refusal` if that fails, or if any node would run on another device."""

    def restore(self, blob: bytes, ports: Submodel, tuning: Tuning) -> Executable:
        """The executable that exported `blob`. Of `ports`, the model is not read. Raises `Refusal`."""
