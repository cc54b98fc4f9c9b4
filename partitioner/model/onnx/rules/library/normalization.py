"""Holds the rules for the normalisations. Those that keep a device's own normalisation op come first."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ...types import dtype_code
from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import axis_of, magnitude, padded, reduced, sliced

_WIDEST_WINDOW = 32
_LONGEST_ROW = 2**20


@rule("LayerNormalization")
def layer_norm_statistics_apart(
    g: Builder, x: Value, scale: Value, bias: Value | None = None
) -> list[Value | None]:
    """Compute the Mean and InvStdDev of a LayerNormalization beside a node that lacks those outputs."""
    require(g.wants(1) or g.wants(2))
    return [g.LayerNormalization(x, scale, bias, **g.attributes), *_statistics(g, x)]


@rule("LayerNormalization", "RMSNormalization")
def norm_over_last_axis(g: Builder, x: Value, scale: Value, bias: Value | None = None) -> Value:
    """Merge the axes of a LayerNormalization or RMSNormalization into one."""
    axes = _trailing_axes(g, x)
    length = math.prod(x.size(axis) for axis in axes)
    require(len(axes) > 1 and 0 < length <= _LONGEST_ROW)
    rows = x.reshape([*x.shape[: axes[0]], length])
    named = {**g.attributes, "axis": -1}
    if all(each is None or each.shape == x.shape[axes[0] :] for each in (scale, bias)):
        weights = [each.reshape([length]) for each in (scale, bias) if each]
        require(x.dtype == scale.dtype)
        return g.op(g.node.op, rows, *weights, **named).reshape(x.shape)
    plain = g.op(g.node.op, rows, g.constant(np.ones(length), x.dtype), **named)
    return _affine(plain.reshape(x.shape), scale, bias)


@rule("LayerNormalization")
def layer_norm_as_arithmetic(
    g: Builder, x: Value, scale: Value, bias: Value | None = None
) -> list[Value | None]:
    """Write LayerNormalization with reductions, scaled so that the squares fit half precision."""
    return [_affine(_standardized(g, x, _trailing_axes(g, x)), scale, bias), *_statistics(g, x)]


@rule("RMSNormalization")
def rms_norm_as_arithmetic(g: Builder, x: Value, scale: Value) -> Value:
    """Write RMSNormalization with reductions, scaled so that the squares fit half precision."""
    scaled, root, _ = _root_mean_square(g, x, _trailing_axes(g, x))
    return _affine(scaled / root, scale, None)


@rule("GroupNormalization")
def group_norm_as_instance_norm(g: Builder, x: Value, scale: Value, bias: Value) -> Value:
    """Write GroupNormalization as an InstanceNormalization in which each group is one channel."""
    groups, sizes = g.attributes["num_groups"], [x.size(axis) for axis in range(1, x.rank)]
    require(sizes and all(sizes) and groups > 0 and sizes[0] % groups == 0)
    grouped = g.Reshape(x, shape=[0, groups, math.prod(sizes) // groups])
    y = g.InstanceNormalization(grouped, np.ones(groups), np.zeros(groups), epsilon=g.attributes["epsilon"])
    if g.opset < 21:  # The scale and the bias were given for each group then.
        return g.Reshape(y * _by_channel(g, scale, y) + _by_channel(g, bias, y), shape=[0, *sizes])
    return g.Reshape(y, shape=[0, *sizes]) * _by_channel(g, scale, x) + _by_channel(g, bias, x)


@rule("InstanceNormalization")
def instance_norm_as_arithmetic(g: Builder, x: Value, scale: Value, bias: Value) -> Value:
    """Write InstanceNormalization with reductions, scaled so that the squares fit half precision."""
    return _standardized(g, x, range(2, x.rank)) * _by_channel(g, scale, x) + _by_channel(g, bias, x)


@rule("BatchNormalization")
def batch_norm_as_arithmetic(
    g: Builder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> list[Value]:
    """Write BatchNormalization as a difference, a product and a sum for each channel."""
    require(g.attributes.get("spatial", 1))
    if not g.attributes.get("training_mode"):
        require(not any(map(g.wants, range(1, 5))), "the node is in an old opset's training mode")
        factor = scale.cast(variance.dtype) / g.Sqrt(variance + g.attributes["epsilon"])
        return [(x - _by_channel(g, mean, x)) * _by_channel(g, factor, x) + _by_channel(g, bias, x)]
    axes, momentum = [0, *range(2, x.rank)], g.attributes["momentum"]
    y = _standardized(g, x, axes) * _by_channel(g, scale, x) + _by_channel(g, bias, x)
    x = x.cast(mean.dtype)
    new_mean = reduced(g, "ReduceMean", x, axes, keep=False)
    centred = x - _by_channel(g, new_mean, x)
    new_variance = reduced(g, "ReduceMean", centred * centred, axes, keep=False)
    return [
        y,
        mean * momentum + new_mean * (1 - momentum),
        variance * momentum + new_variance * (1 - momentum),
    ]


@rule("LpNormalization")
def lp_norm_as_arithmetic(g: Builder, x: Value) -> Value:
    """Write LpNormalization with reductions, scaled so that the squares fit half precision."""
    axes, p = [axis_of(x, g.attributes["axis"])], g.attributes["p"]
    require(p in (1, 2))
    x = x / magnitude(g, x, axes)
    total = reduced(g, "ReduceSum", g.Abs(x) if p == 1 else x * x, axes)
    return g.Where(g.Equal(total, 0), 0, x / (total if p == 1 else g.Sqrt(total)))


@rule("LRN")
def lrn_as_slices(g: Builder, x: Value) -> Value:
    """Write LRN with a sum of slices, one for each channel of its window."""
    size, alpha = g.attributes["size"], g.attributes["alpha"]
    require(0 < size <= _WIDEST_WINDOW and alpha > 0)
    channels, scaled = x.size(1), x * math.sqrt(alpha / size)
    squares = padded(g, scaled * scaled, 1, (size - 1) // 2, size // 2)
    total = reduce(add, (sliced(g, squares, 1, at, at + channels) for at in range(size)))
    return x / g.Pow(total + g.attributes["bias"], g.constant(g.attributes["beta"], x.dtype))


def _trailing_axes(g: Builder, x: Value) -> range:
    return range(axis_of(x, g.attributes["axis"]), x.rank)


def _by_channel(g: Builder, vector: Value, x: Value) -> Value:
    """Return a vector in the type of `x`, and in the shape that broadcasts along the channels of `x`."""
    vector = vector.cast(x.dtype)
    return g.Unsqueeze(vector, axes=list(range(1, x.rank - 1))) if x.rank > 2 else vector


def _affine(x: Value, scale: Value, bias: Value | None) -> Value:
    scaled = x.cast(scale.dtype) * scale
    return scaled if bias is None else scaled + bias


def _root_mean_square(g: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """Return x and √(mean(x²) + epsilon), both divided by a number that keeps them small, and that number."""
    require(g.attributes["epsilon"] >= 0)
    least = math.sqrt(g.attributes["epsilon"])
    divisor = magnitude(g, x, axes, least)
    scaled, floor = x / divisor, least / divisor
    return scaled, g.Sqrt(reduced(g, "ReduceMean", scaled * scaled, axes) + floor * floor), divisor


def _standardized(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    scaled, root, _ = _root_mean_square(g, x - reduced(g, "ReduceMean", x, axes), axes)
    return scaled / root


def _statistics(g: Builder, x: Value) -> list[Value | None]:
    """Return the Mean and the InvStdDev of a LayerNormalization, as far as the node has those outputs."""
    if not g.wants(1) and not g.wants(2):
        return []
    require(g.attributes["stash_type"] == dtype_code("float32"))
    axes, x = _trailing_axes(g, x), x.cast("float32")
    mean = reduced(g, "ReduceMean", x, axes)
    if not g.wants(2):
        return [mean]
    _, root, divisor = _root_mean_square(g, x - mean, axes)
    return [mean, 1 / (root * divisor)]
