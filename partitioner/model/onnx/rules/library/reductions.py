"""Holds the rules that write reductions, global pools, ArgMax and ArgMin with one another."""

import math
from collections.abc import Sequence

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import axis_of, flipped, is_signed, largest, magnitude, reduced, sliced

_LARGEST_COUNT = 65504
"""A larger number of elements would be infinite as a float16 constant."""
_PAIRWISE = {"ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min", "ReduceSum": "Add"}


@rule("ReduceL1", "ReduceSumSquare", "ReduceLogSum")
def reduction_as_sum(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceL1, ReduceSumSquare and ReduceLogSum as a ReduceSum with one op before or after it."""
    if g.node.op == "ReduceLogSum":
        return g.Log(_like_node(g, "ReduceSum", x, axes))
    return _like_node(g, "ReduceSum", g.Abs(x) if g.node.op == "ReduceL1" else x * x, axes)


@rule("ReduceL2")
def reduce_l2_as_sum(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceL2 as the root of a sum, scaled so that the squares fit half precision."""
    require(x.is_float)
    along = _axes(g, x, axes)
    divisor = magnitude(g, x, along)
    scaled = x / divisor
    return _finished(g, g.Sqrt(reduced(g, "ReduceSum", scaled * scaled, along)) * divisor, along)


@rule("ReduceLogSumExp")
def log_sum_exp_as_sum(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceLogSumExp with a ReduceSum, after taking the largest element off."""
    along = _axes(g, x, axes)
    top = g.Clip(reduced(g, "ReduceMax", x, along), min=-largest(x), max=largest(x))
    return _finished(g, g.Log(reduced(g, "ReduceSum", g.Exp(x - top), along)) + top, along)


@rule("ReduceMean")
def mean_as_sum(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceMean as a sum, divided partly before and partly after so that it fits half precision."""
    count = _count(x, _axes(g, x, axes))
    require(x.is_float and count)
    first = 2 ** (count.bit_length() // 2)
    return _like_node(g, "ReduceSum", x * (1 / first), axes) * (first / count)


@rule("ReduceSum")
def sum_as_mean(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceSum as the mean times the number of elements."""
    count = _count(x, _axes(g, x, axes))
    require(x.is_float and 0 < count <= _LARGEST_COUNT)
    return _like_node(g, "ReduceMean", x, axes) * count


@rule("ReduceSum")
def sum_as_matmul(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceSum as a MatMul with a column of ones."""
    along = _axes(g, x, axes)
    count = _count(x, along)
    require(0 < count <= _LARGEST_COUNT)
    order = [*(axis for axis in range(x.rank) if axis not in along), *along]
    rows = x if order == sorted(order) else g.Transpose(x, perm=order)
    sums = rows.reshape([math.prod(x.shape) // count, count]) @ np.ones((count, 1))
    kept = [axis for axis in range(x.rank) if axis not in along or g.attributes["keepdims"]]
    return sums.reshape([1 if axis in along else x.size(axis) for axis in kept])


@rule("ReduceMin", "ReduceMax")
def reduction_mirrored(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Write ReduceMin and ReduceMax as one another, on elements whose order is turned round."""
    other = "ReduceMax" if g.node.op == "ReduceMin" else "ReduceMin"
    return _mirrored(_like_node(g, other, _mirrored(x), axes))


@rule(*_PAIRWISE)
def reduction_by_halves(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Reduce static axes by combining their two halves, again and again."""
    along, op = _axes(g, x, axes), _PAIRWISE[g.node.op]
    require(_count(x, along), "an axis is empty")
    for axis in along:
        length, left_over = x.size(axis), []
        while length > 1:
            if length % 2:
                left_over.append(sliced(g, x, axis, length - 1, length))
            length //= 2
            x = g.op(op, sliced(g, x, axis, 0, length), sliced(g, x, axis, length, 2 * length))
        for each in left_over:
            x = g.op(op, x, each)
    return _finished(g, x, along)


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_as_reduction(g: Builder, x: Value) -> Value:
    """Write a global pool as a reduction over all axes after the channels."""
    axes = range(2, x.rank)
    if g.node.op != "GlobalLpPool":
        return reduced(g, "ReduceMean" if g.node.op == "GlobalAveragePool" else "ReduceMax", x, axes)
    require(g.attributes["p"] in (1, 2) and axes)
    return reduced(g, f"ReduceL{g.attributes['p']}", x, axes)


@rule("ArgMax", "ArgMin")
def last_index_as_first(g: Builder, x: Value) -> Value:
    """Find the last of equal extremes as the first one along the reversed axis."""
    require(g.attributes.get("select_last_index"))
    axis = axis_of(x, g.attributes["axis"])
    return (
        x.size(axis) - 1 - g.op(g.node.op, flipped(g, x, axis), axis=axis, keepdims=g.attributes["keepdims"])
    )


@rule("ArgMax", "ArgMin")
def arg_max_mirrored(g: Builder, x: Value) -> Value:
    """Write ArgMax and ArgMin as one another, on elements whose order is turned round."""
    require(not g.attributes.get("select_last_index"))
    return g.op("ArgMin" if g.node.op == "ArgMax" else "ArgMax", _mirrored(x), **g.attributes)


def _axes(g: Builder, x: Value, axes: Value | None) -> list[int]:
    """Return the axes that the node reduces, in rising order, whichever way its opset gives them."""
    given = g.attributes.get("axes", ()) if axes is None else axes.content.ravel().tolist()
    if not given and not g.attributes.get("noop_with_empty_axes"):
        return list(range(x.rank))
    return sorted({axis_of(x, axis) for axis in given})


def _count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.size(axis) for axis in axes)


def _like_node(g: Builder, op: str, x: Value, axes: Value | None) -> Value:
    """Return another reduction with the node's own axes and `keepdims`."""
    return reduced(g, op, x, _axes(g, x, axes), g.attributes["keepdims"])


def _finished(g: Builder, y: Value, axes: Sequence[int]) -> Value:
    """Drop the reduced axes, which have length 1 by now, unless the node keeps them."""
    return g.Squeeze(y, axes=list(axes)) if axes and not g.attributes["keepdims"] else y


def _mirrored(x: Value) -> Value:
    """Turn the order of the elements round. For integers that takes -1 - x, as -x can overflow."""
    require(is_signed(x))
    return -x if x.is_float else -1 - x
