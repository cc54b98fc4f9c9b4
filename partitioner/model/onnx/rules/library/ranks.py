"""Holds the rules that do the work of a node of a rank above 4 on tensors of a lower rank.

Each replacement starts and ends with a Reshape. Those of neighbouring nodes merge, so the high rank vanishes.
A mild rule merges axes. Where that is not enough, a thorough one does the new node's work in several steps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from affinity.graph import op_set

from ..builder import Builder, Value, require
from ..merged_axes import OPEN, around, as_output, lengths, merged, require_high_rank, runs, spread, total
from ..rule import rule

_ELEMENTWISE = op_set(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu
    Where Xor"""
)
_REPEATABLE = ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1")
_REDUCTIONS = (*_REPEATABLE, "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_LARGEST_SPREAD_CONSTANT = 2**24


@rule("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
def reshape_with_neighbours(g: Builder, x: Value, shape: Value | None = None) -> Value:
    """Write a change of shape as a Reshape that merges with those which other rules put around it."""
    require_high_rank(g)
    require(g.node.op != "Reshape" or not g.made_by_a_rule)
    require(shape is None or shape.is_constant, "the shape is computed at run time")
    return g.Reshape(x, lengths(g.node.outputs[0]))


@rule("Transpose")
def transpose_of_merged_axes(g: Builder, x: Value) -> Value:
    """Drop the axes of length 1 from a Transpose, and merge those that stay side by side."""
    sizes, order = _simplest_transpose(g, x)
    require(len(sizes) < x.rank, "no axes can be merged")
    return as_output(g, g.Transpose(x.reshape(sizes), perm=order) if len(order) > 1 else x)


@rule("Transpose")
def transpose_in_steps(g: Builder, x: Value) -> Value:
    """Write a Transpose as several of rank 4 or less, each of which brings one axis to its place."""
    sizes, order = _simplest_transpose(g, x)
    require(len(sizes) == x.rank, "axes can be merged")
    now = list(range(x.rank))
    for place, axis in enumerate(order):
        if (at := now.index(axis)) != place:
            before, passed, after = now[:place], now[place:at], now[at + 1 :]
            groups = [group for group in (before, passed, [axis], after) if group]
            swapped = [groups.index(group) for group in (before, [axis], passed, after) if group]
            x = g.Transpose(x.reshape(merged(sizes, groups)), perm=swapped)
            now = [*before, axis, *passed, *after]
    return as_output(g, x)


def _simplest_transpose(g: Builder, x: Value) -> tuple[list[int], list[int]]:
    """Return the shortest shape, and the order of its axes, that move the elements as the node does."""
    require_high_rank(g)
    sizes = lengths(x)
    order = [axis for axis in g.attributes.get("perm", range(x.rank)[::-1]) if sizes[axis] != 1]
    shifts = {axis: order.index(axis) - place for place, axis in enumerate(sorted(order))}
    groups = runs([shifts.get(axis) for axis in range(x.rank)])
    return merged(sizes, groups), sorted(range(len(groups)), key=lambda at: order.index(groups[at][0]))


@rule(*sorted(_ELEMENTWISE), "MatMul")
def broadcast_of_merged_axes(g: Builder, *inputs: Value | None) -> Value:
    """Merge the axes along which the operands of an elementwise op or a MatMul are broadcast alike."""
    shapes, groups = _broadcast(g, inputs)
    require(len(groups) < len(lengths(g.node.outputs[0])), "no axes can be merged")
    operands = [x.reshape(merged(shapes[x], groups)) if x and x in shapes else x for x in inputs]
    return as_output(g, g.again(*operands)[0])


@rule(*sorted(_ELEMENTWISE), "MatMul")
def broadcast_in_steps(g: Builder, *inputs: Value | None) -> Value:
    """Expand the operands of an elementwise op or a MatMul one axis at a time, and then merge all axes."""
    (shapes, groups), result = _broadcast(g, inputs), lengths(g.node.outputs[0])
    require(len(groups) == len(result) and OPEN not in result, "axes can be merged, or one is open")
    batch, operands = result[:-2] if g.node.op == "MatMul" else result, list(inputs)
    for at, x in enumerate(inputs):
        if x and x in shapes:
            matrix = shapes[x][len(batch) :]
            require(not x.info.constant or total([*batch, *matrix]) <= _LARGEST_SPREAD_CONSTANT)
            operands[at] = spread(g, x, shapes[x], [*batch, *matrix]).reshape([total(batch), *matrix])
    return as_output(g, g.again(*operands)[0])


def _broadcast(g: Builder, inputs: Sequence[Value | None]) -> tuple[dict[Value, list[int]], list[list[int]]]:
    """Return the shapes of the operands that need a Reshape, in one rank, and the axes that can merge."""
    require_high_rank(g)
    rank, matrix = len(lengths(g.node.outputs[0])), 2 * (g.node.op == "MatMul")
    given = [x for x in inputs[: 1 if g.node.op == "Clip" else None] if x]
    require(all(x.rank >= matrix for x in given), "an operand is a vector")
    shapes = {x: [1] * (rank - x.rank) + lengths(x) for x in given if x.rank > matrix}
    roles: list[Any] = []
    for axis, sizes in enumerate(zip(*shapes.values(), strict=True)):
        if axis >= rank - matrix or (OPEN in sizes and len(sizes) > 1):  # An open axis may be broadcast.
            roles.append(axis)
        else:
            roles.append(None if set(sizes) == {1} else tuple(size == 1 for size in sizes))
    return shapes, runs(roles)


@rule(*_REDUCTIONS)
def reduction_of_merged_axes(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Merge the neighbouring axes that a reduction keeps, and those that it reduces."""
    reduced = _reduced(g, x, axes)
    groups = runs(reduced)
    require(len(groups) < x.rank, "no axes can be merged")
    along = [at for at, group in enumerate(groups) if reduced[group[0]]]
    return as_output(g, g.op(g.node.op, x.reshape(merged(lengths(x), groups)), axes=along, keepdims=1))


@rule(*_REPEATABLE)
def reduction_in_steps(g: Builder, x: Value, axes: Value | None = None) -> Value:
    """Reduce one axis at a time, on tensors of rank 3."""
    reduced, sizes = _reduced(g, x, axes), lengths(x)
    require(len(runs(reduced)) == x.rank, "axes can be merged")
    require(x.is_float or g.node.op in ("ReduceMax", "ReduceMin"), "integers would be rounded at each step")
    for axis in np.flatnonzero(reduced):
        x = g.op(g.node.op, x.reshape(around(sizes, int(axis))), axes=[1], keepdims=1)
        sizes[axis] = 1
    return as_output(g, x)


def _reduced(g: Builder, x: Value, axes: Value | None) -> list[bool]:
    require_high_rank(g)
    given = {axis % x.rank for axis in (axes.content.tolist() if axes else g.attributes.get("axes", ()))}
    require(given or not g.attributes.get("noop_with_empty_axes"), "nothing is reduced")
    return [not given or axis in given for axis in range(x.rank)]


@rule(*_SOFTMAXES, "ArgMax", "ArgMin", "TopK", "Concat", "Split", "Gather", "CumSum", "LpNormalization")
def one_axis_in_rank_3(g: Builder, x: Value, *others: Value | None) -> Sequence[Value | None]:
    """Merge the axes before the one that an op works along, and those after it."""
    require_high_rank(g)
    op, axis, second = g.node.op, g.attributes.get("axis", 0), next(iter(others), None)
    if op == "CumSum" and second:
        results = g.again(x.reshape(around(lengths(x), second.content.item())), np.int64(1))
    elif op == "Gather" and second:
        results = g.again(
            x.reshape(around(lengths(x), axis)), second.reshape([total(lengths(second))]), axis=1
        )
    elif op in _SOFTMAXES and g.opset < 13:  # They work along all axes from the given one on.
        results = g.again(x.reshape([total(lengths(x)[:axis]), total(lengths(x)[axis:])]), axis=1)
    elif op == "Concat":
        results = g.again(
            *(each.reshape(around(lengths(each), axis)) for each in (x, *others) if each), axis=1
        )
    else:
        results = g.again(x.reshape(around(lengths(x), axis)), *others, axis=1)
    return [as_output(g, y, at) if g.wants(at) else None for at, y in enumerate(results)]


@rule("LayerNormalization", "RMSNormalization")
def normalization_of_rows(g: Builder, x: Value, *weights: Value | None) -> Value:
    """Merge all axes before the last, which is the one that is normalised."""
    require_high_rank(g)
    require(g.attributes["axis"] in (-1, x.rank - 1) and all(each.rank <= 1 for each in weights if each))
    return as_output(g, g.again(x.reshape(around(lengths(x), -1)[:2]), *weights, axis=-1)[0])


@rule("Slice")
def slice_in_steps(g: Builder, x: Value, *settings: Value | None) -> Value:
    """Slice one axis at a time, on tensors of rank 3."""
    require_high_rank(g)
    names = ("starts", "ends", "axes", "steps")
    given = {**g.attributes, **{n: v.content.tolist() for n, v in zip(names, settings, strict=False) if v}}
    sizes, result = lengths(x), lengths(g.node.outputs[0])
    for at, axis in enumerate(given.get("axes", range(len(given["starts"])))):
        own = {name: [given[name][at]] for name in ("starts", "ends", "steps") if name in given}
        x = g.Slice(x.reshape(around(sizes, axis)), axes=[1], **own)
        require(sizes[axis] != OPEN, "a dimension is open")
        sizes[axis] = result[axis]
    return as_output(g, x)


@rule("Pad")
def pad_in_steps(
    g: Builder, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    """Pad one axis at a time, on tensors of rank 3."""
    require_high_rank(g)
    sizes, ends = lengths(x), np.reshape(pads.content if pads else g.attributes["pads"], (2, -1))
    require(ends.min(initial=0) >= 0, "it also crops")
    for axis, (start, end) in zip(axes.content.tolist() if axes else range(x.rank), ends.T, strict=True):
        if start or end:
            require(sizes[axis] != OPEN, "a dimension is open")
            named = {"pads": [0, start, 0, 0, end, 0], "constant_value": fill}
            x = g.again(x.reshape(around(sizes, axis)), **named)[0]
            sizes[axis] += int(start + end)
    return as_output(g, x)


@rule("Expand", "Tile")
def repeat_in_steps(g: Builder, x: Value, counts: Value) -> Value:
    """Expand or tile one axis at a time, on tensors of rank 3."""
    require_high_rank(g)
    sizes, result = lengths(x), lengths(g.node.outputs[0])
    if g.node.op == "Expand":
        sizes = [1] * (len(result) - x.rank) + sizes
        require(counts.is_constant, "the shape is computed at run time")
    else:  # To tile an axis is to expand a new one before it.
        result = [n for pair in zip(counts.content.tolist(), sizes, strict=True) for n in pair]
        sizes = [n for size in sizes for n in (1, size)]
    return as_output(g, spread(g, x, sizes, result))
