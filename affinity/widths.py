"""Finds the nodes that can go wrong on a device that computes 64-bit types in 32 bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from .graph import Graph, op_set
from .verdict import Cause, Verdict

WIDE_INTEGERS = ("int64", "uint64")
LIMIT = 2**31
_SENTINEL = 2**62
"""A number of at least this size stands for 'to the end'. Devices saturate it."""


_COUNTS = op_set("Shape ShapeOf Size ArgMax ArgMin NonZero NonMaxSuppression")
_GROWS = op_set(
    """Mul Multiply Pow Power BitShift BitwiseLeftShift MatMul Gemm Einsum CumSum CumProd ReduceSum ReduceProd
    ReduceL1 ReduceL2 ReduceSumSquare ReduceMean Loop Scan"""
)
_DIVIDES = op_set("Div Divide Mod FloorMod")
_ADDS = op_set("Add Sum Sub Subtract")
_CASTS = op_set("Cast CastLike Convert ConvertLike")
_TAKE_SENTINELS = op_set("Slice StridedSlice Loop")


class Widths:
    """Tells numbers that follow from shapes, flags and constants from those that data can make large.

    `content` gives a constant's numbers, or None if they cannot be had cheaply.
    """

    def __init__(self, graph: Graph, content: Callable[[int], np.ndarray | None]) -> None:
        self._graph, self._content = graph, cache(content)
        self.bounded = bounded = list(graph.constant)
        for op, read, written in zip(graph.ops, graph.reads, graph.writes, strict=True):
            small = op in _COUNTS or (
                op not in ("If", "Loop", "Scan") and all(v < 0 or bounded[v] for v in read)
            )
            for position, value in enumerate(written):
                if value >= 0:
                    bounded[value] = (
                        small or graph.types[value].dtype == "bool" or (op, position) == ("TopK", 1)
                    )

    def objection(self, node: int) -> Verdict | None:
        """Return a 32-bit device's verdict on a node that it accepts, or None if nothing can go wrong."""
        graph = self._graph
        op, values = graph.ops[node], [v for v in (*graph.reads[node], *graph.writes[node]) if v >= 0]
        dtypes = [graph.types[value].dtype for value in values]
        if "float64" in dtypes and op not in _COUNTS:
            return _last_resort("it computes float64 as float32")
        wide = [value for value, dtype in zip(values, dtypes, strict=True) if dtype in WIDE_INTEGERS]
        for value in wide:
            numbers = self._content(value) if graph.constant[value] else None
            sizes = np.abs(numbers.astype(np.float64)) if numbers is not None else np.zeros(0)
            if ((sizes > LIMIT) & (sizes < _SENTINEL)).any() and op not in _TAKE_SENTINELS:
                return Verdict(False, "it computes int64 in 32 bits, and a constant needs more", Cause.DEFECT)
            if (sizes >= _SENTINEL).any() and op not in _TAKE_SENTINELS:
                return _last_resort("it computes int64 in 32 bits, and a constant needs more")
        if op in _DIVIDES and dtypes[0] in ("int32", *WIDE_INTEGERS) and not self.bounded[values[0]]:
            return _last_resort("it may divide integers as float32, and these depend on data")
        if any(not self.bounded[value] for value in wide if value in graph.writes[node]):
            from_large = op in _CASTS and dtypes[0] in ("float32", "float16", "bfloat16", "uint32")
            if op in _GROWS or from_large:
                return _last_resort("it computes int64 in 32 bits, and this result depends on data")
        return None

    def limit(self, nodes: Sequence[int]) -> int:
        """Return how large the integers that enter `nodes` may be, leaving room for the sums they compute."""
        graph = self._graph
        sums = (graph.writes[node][0] for node in nodes if graph.ops[node] in _ADDS)
        terms = 1 + sum(graph.types[v].dtype in WIDE_INTEGERS and not self.bounded[v] for v in sums)
        return LIMIT // terms


def _last_resort(reason: str) -> Verdict:
    return Verdict(True, reason, Cause.DEFECT, last_resort=True)
