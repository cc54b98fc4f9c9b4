"""Holds the rules for Softmax, LogSoftmax and Hardmax."""

import math

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import axis_of, reduced

_LONGEST_AXIS = 2**20
_LONGEST_COUNT = 2048
"""Up to here, float16 holds every whole number."""


@rule("Softmax", "LogSoftmax")
def softmax_as_exp(g: Builder, x: Value) -> Value:
    """Write Softmax and LogSoftmax with Exp and a sum, after taking the largest element off."""
    axes = _axes(g, x)
    shifted = x - reduced(g, "ReduceMax", x, axes)
    powers = g.Exp(shifted)
    total = reduced(g, "ReduceSum", powers, axes)
    return powers / total if g.node.op == "Softmax" else shifted - g.Log(total)


@rule("Hardmax")
def hardmax_as_arg_max(g: Builder, x: Value) -> Value:
    """Write Hardmax as a comparison of each position with the ArgMax."""
    axes = _axes(g, x)
    axis, length = axes[0], math.prod(x.size(each) for each in axes)
    require(0 < length <= _LONGEST_AXIS, "the axis is empty or too long")
    rows = x.reshape([*x.shape[:axis], length]) if len(axes) > 1 else x
    positions = np.arange(length).reshape(-1, *[1] * (rows.rank - axis - 1))
    y = g.Equal(g.ArgMax(rows, axis=axis, keepdims=1).cast("int32"), positions).cast(x.dtype)
    return y.reshape(x.shape) if len(axes) > 1 else y


@rule("Hardmax")
def hardmax_as_max(g: Builder, x: Value) -> Value:
    """Write Hardmax without integers: of the largest elements, the one farthest from the end is chosen."""
    axes = _axes(g, x)
    shape = [x.size(axis) if axis in axes else 1 for axis in range(axes[0], x.rank)]
    require(0 < math.prod(shape) <= _LONGEST_COUNT and x.dtype != "bfloat16", "the axis is empty or too long")
    distances = np.arange(math.prod(shape), 0, -1).reshape(shape)
    scores = g.Equal(x, reduced(g, "ReduceMax", x, axes)).cast(x.dtype) * distances
    return g.Equal(scores, reduced(g, "ReduceMax", scores, axes)).cast(x.dtype)


def _axes(g: Builder, x: Value) -> list[int]:
    """Return the axes that the op works along. Before opset 13, all those after `axis` count too."""
    axis = axis_of(x, g.attributes["axis"])
    return [axis] if g.opset >= 13 else list(range(axis, x.rank))
