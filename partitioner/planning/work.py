"""Estimates how much work a node is, from its shapes alone."""

import math
from collections.abc import Sequence

from affinity.graph import ABSENT, LAYERS, Graph, ValueType

_FREE = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape", "ShapeOf", "Size"})


def operations(graph: Graph, node: int, types: Sequence[ValueType] | None = None) -> float:
    """Count a layer's arithmetic operations, or the elements another node moves. Open dimensions are 1."""
    types, op = types or graph.types, graph.ops[node]
    read = [_dims(types[value]) for value in graph.reads[node] if value != ABSENT]
    written = [_dims(types[value]) for value in graph.writes[node] if value != ABSENT]
    if op in _FREE or not read or not written:
        return 1.0
    size = math.prod(written[0])
    if node in graph.nested:
        return float(size + graph.nested_bytes.get(node, 0))
    if op not in LAYERS or len(read) < 2 or not read[0]:
        return float(size if op.startswith("Gather") else max(size, math.prod(read[0])))
    if "Conv" in op:
        kernel = max(read[1:], key=len)
        positions = read[0] if "Transpose" in op or "Backprop" in op else written[0]
        return 2.0 * math.prod(kernel) * positions[0] * math.prod(positions[2:])
    if "MatMul" in op or op in ("Gemm", "Einsum"):
        return 2.0 * size * read[0][-1]
    return 2.0 * math.prod(read[0][:-1]) * sum(math.prod(dims[-2:]) for dims in read[1:3])


def _dims(known: ValueType) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in known.shape or ()]
