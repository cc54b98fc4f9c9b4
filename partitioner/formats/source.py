"""What planning needs of a model, whatever its format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from runtime import Port, Submodel

from ..graph import Graph


class Source(Protocol):
    """A model that has been read and prepared. It is private to the plan, and never changes."""

    @property
    def format(self) -> str:
        """`onnx` or `openvino`."""

    @property
    def graph(self) -> Graph: ...

    def cut(self, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> Submodel:
        """A model of the placed `nodes` and copies of their constants, with ports in the order given."""

    def probe(self, units: Sequence[Sequence[int]], lean: bool) -> Submodel:
        """One model that holds each unit of nodes on its own, to ask a device about.

        Units share nothing, so a device's answer for one does not depend on the others. Placed nodes
        keep their names, and all that they write is an output. If `lean`, large weights become inputs.
        """

    def signature(self, node: int) -> str:
        """Equal for nodes that no device can tell apart, in this model or another, in any process."""

    def bodies(self, node: int, lean: bool = False) -> Mapping[str, "Source"]:
        """Each body of a control-flow node as a model, if the executor could drive that node.

        Its inputs are the body's own, then the values that it captures, constants aside. If `lean`, its
        large weights have no content.
        """

    def constant(self, value: int) -> Any:
        """The content of a weight, or the default of an input."""

    def fingerprint(self) -> str:
        """A digest of the graph and its weights, equal in any process and wherever the files lie."""

    def has_default(self, value: int) -> bool:
        """Whether the caller may leave this input out."""

    def write(self, submodel: Submodel, stem: Path) -> Path:
        """Store a submodel as an ordinary, self-contained model. Gives `stem` with the format's suffix."""


def ports(graph: Graph, values: Sequence[int]) -> tuple[Port, ...]:
    """The runtime's view of `values`."""
    return tuple(Port(graph.value_names[v], (t := graph.types[v]).dtype, t.shape, t.kind) for v in values)
