"""Finds the nodes that must, or should, share a subgraph. It knows the op names of both model formats."""

from collections.abc import Sequence

from affinity.graph import ABSENT, LAYERS, SIZES, Graph

from ..core.target import Target
from .collect import close_groups

_FUSING = frozenset(
    """Add Sub Subtract Mul Multiply Div Divide Pow Power Sqrt Erf Relu LeakyRelu PRelu Clip Clamp
    Sigmoid Tanh
    HardSigmoid HardSwish HSwish Swish Gelu BatchNormalization ReduceMean FakeQuantize""".split()
)
_NO_WORK = frozenset({"Identity", "Dropout"})


def must_groups(graph: Graph, targets: Sequence[Target]) -> list[list[int]]:
    """Return the must-groups: the writer and the readers of each value that cannot cross a cut."""
    sequences_cross = all(target.capabilities.passes_sequences for target in targets)
    ranks_needed = all(target.capabilities.needs_rank for target in targets)
    groups = [
        [writer, *graph.readers[value]]
        for value, (known, writer) in enumerate(zip(graph.types, graph.producer, strict=True))
        if writer != ABSENT
        and not graph.constant[value]
        and (
            known.dtype is None
            or (known.kind != "tensor" and not (known.kind == "sequence" and sequences_cross))
            or (known.shape is None and ranks_needed)
        )
    ]
    return close_groups(graph.predecessors, groups)


def quantised_units(graph: Graph) -> list[list[int]]:
    """Return the quantised units. Each starts with the node between DequantizeLinear and QuantizeLinear."""
    ops, units = graph.ops, []
    if "DequantizeLinear" not in ops:
        return []
    for node in graph.placed:
        before = [other for other in graph.predecessors[node] if ops[other] == "DequantizeLinear"]
        if before and ops[node] != "QuantizeLinear":
            after = _readers(graph, node)
            between = after if len(after) == 1 and ops[after[0]] in ("Relu", "Clip") else []
            after = _readers(graph, after[0]) if between else after
            if after and all(ops[other] == "QuantizeLinear" for other in after):
                units.append([node, *before, *between, *after])
    return units


def fusions(graph: Graph) -> list[tuple[int, int]]:
    """Return the pairs that runtimes fuse: a layer and its activation, or two nodes of a norm or a GELU."""
    ops = graph.ops
    return [
        (other, node)
        for node in graph.placed
        if ops[node] in _FUSING
        for other in graph.predecessors[node]
        if (ops[other] in LAYERS or ops[other] in _FUSING) and len(_readers(graph, other)) <= 2
    ]


def followers(graph: Graph) -> dict[int, int]:
    """Map each node that only passes a tensor on, or reads its shape, to the node that writes that tensor."""
    return {
        node: graph.predecessors[node][0]
        for node in graph.placed
        if (graph.ops[node] in _NO_WORK or graph.ops[node] in SIZES) and len(graph.predecessors[node]) == 1
    }


def _readers(graph: Graph, node: int) -> list[int]:
    return [reader for value in graph.writes[node] if value != ABSENT for reader in graph.readers[value]]
