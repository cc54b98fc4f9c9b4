"""Finds, for each integer value of a graph, two numbers that all of its elements lie between."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from affinity.graph import ABSENT, Graph, ValueType

from ..value_info import ValueInfo
from ..weights import tensor_array
from .operand_roles import MOVED

Interval = tuple[float, float]
"""The lowest and the highest element that a value can have. Each is an exact integer, or infinite."""

_ANY: Interval = (-math.inf, math.inf)
_BY_CORNERS: dict[str, Callable[..., Any]] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


def find_intervals(graph: Graph, infos: Mapping[str, ValueInfo]) -> dict[str, Interval]:
    """Return an interval for each value, which holds for every input of the model. O(nodes + weights).

    A value about which nothing is known has the range of its type. So has one that may overflow.
    """
    found = [_at_first(infos[name]) for name in graph.value_names]
    for node, written in enumerate(graph.writes):
        if graph.opset(node)[0]:
            continue
        for position, value in enumerate(written):
            if value != ABSENT and found[value] != _ANY:
                read = [(0, 0) if v == ABSENT else found[v] for v in graph.reads[node]]
                low, high = _of_output(graph, node, position, read)
                if found[value][0] <= low and high <= found[value][1]:
                    found[value] = low, high
    return dict(zip(graph.value_names, found, strict=True))


def _at_first(info: ValueInfo) -> Interval:
    if info.tensor is not None and info.type.dtype == "int64":
        content = tensor_array(info.tensor)
        return (int(content.min()), int(content.max())) if content.size else (0, 0)
    return _of_type(info.type.dtype)


@cache
def _of_type(dtype: str | None) -> Interval:
    if dtype == "bool":
        return 0, 1
    if dtype and dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return _ANY


def _of_output(graph: Graph, node: int, position: int, read: Sequence[Interval]) -> Interval:
    op, given = graph.ops[node], graph.reads[node]
    if not given or given[0] == ABSENT:
        return _ANY
    first = graph.types[given[0]]
    if op in ("ArgMax", "ArgMin") or (op, position) == ("TopK", 1):
        return 0, _length(first, graph.attributes(node).get("axis", -1))
    if op in ("NonZero", "Shape"):
        return 0, max(_lengths(first), default=1)
    if op == "Size":
        return 0, _elements(first)
    if op in MOVED:
        if graph.attributes(node).get("reduction", "none") != "none":
            return _ANY
        return _hull(*read[MOVED[op]], *[(0, 0)] * (op in ("Pad", "Trilu")))
    if op == "Clip":
        bounds = (
            read[at] if at < len(given) and given[at] != ABSENT else (end, end)
            for at, end in ((1, -math.inf), (2, math.inf))
        )
        (low, high), floor, ceiling = read[0], *bounds
        return min(max(low, floor[0]), ceiling[0]), min(max(high, floor[1]), ceiling[1])
    if op in ("CumSum", "ReduceSum"):
        terms = _elements(first)
        return _ANY if math.isinf(terms) else _hull((0, 0), (read[0][0] * terms, read[0][1] * terms))
    if op in ("ReduceMax", "ReduceMin"):  # Of no elements, they give the end of the type's range.
        return read[0] if 0 < _elements(first) < math.inf else _ANY
    return _of_arithmetic(op, read)


def _of_arithmetic(op: str, read: Sequence[Interval]) -> Interval:
    (low, high), largest = read[0], [max(-low, high) for low, high in read]
    if op in _BY_CORNERS:
        corners = [_BY_CORNERS[op](*pair) for pair in product(*read)]
        return min(corners), max(corners)
    if op in ("Min", "Max"):
        pick = min if op == "Min" else max
        return pick(each[0] for each in read), pick(each[1] for each in read)
    return {
        "Cast": (low, high),
        "TopK": (low, high),
        "Neg": (-high, -low),
        "Abs": (0, largest[0]),
        "Sign": (-1, 1),
        "Div": (-largest[0], largest[0]),
        "Mod": (-largest[-1], largest[-1]),
        "Range": _hull(*read[:2]),
    }.get(op, _ANY)


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _lengths(known: ValueType) -> list[float]:
    return [n if isinstance(n, int) else math.inf for n in ((None,) if known.shape is None else known.shape)]


def _length(known: ValueType, axis: int) -> float:
    lengths = _lengths(known)
    return lengths[axis] if -len(lengths) <= axis < len(lengths) else math.inf


def _elements(known: ValueType) -> float:
    return math.prod(_lengths(known)) if known.static else math.inf
