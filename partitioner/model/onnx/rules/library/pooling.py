"""Holds the rules for MaxPool, AveragePool, LpPool and MaxUnpool."""

import math
from functools import reduce

import numpy as np

from ..axes import LARGEST_TABLE, MOST_TERMS, padded, scaled, take, total
from ..builder import Builder, Value, require
from ..rule import rule
from ..windows import Windows, windows_of

_SAFE_DIVISORS = (2.0**-14, 2.0**14)
"""The range of numbers that float16 holds in full precision, together with their reciprocals."""


@rule("MaxPool")
def max_pool_on_edge_pads(g: Builder, x: Value) -> Value:
    """Write a MaxPool with pads or in ceil mode as a plain one, on an input whose edges are repeated."""
    axes = windows_of(g.node)
    pads = [each.before for each in axes] + [each.overhang for each in axes]
    require(not g.wants(1) and all(each.dilation == 1 for each in axes) and len(axes) <= 2)
    require(any(pads) or g.attributes.get("ceil_mode"))
    kernels, strides = [each.kernel for each in axes], [each.stride for each in axes]
    return g.MaxPool(padded(x, pads, mode="edge"), kernel_shape=kernels, strides=strides)


@rule("AveragePool")
def average_pool_as_conv(g: Builder, x: Value) -> Value:
    """Write an AveragePool as a Conv of each channel by itself, and correct the windows at the edges."""
    axes, channels = windows_of(g.node), x.size(1)
    kernels = [each.kernel for each in axes]
    require(len(axes) <= 2 and 0 < channels * math.prod(kernels) <= LARGEST_TABLE)
    x = g.Conv(
        x,
        np.full((channels, 1, *kernels), 1 / math.prod(kernels)),
        group=channels,
        strides=[each.stride for each in axes],
        dilations=[each.dilation for each in axes],
        pads=[each.before for each in axes] + [each.overhang for each in axes],
    )
    for each in axes:
        x = scaled(x, each.axis, each.kernel / _counted(g, each))
    return x


@rule("MaxPool", "AveragePool", "LpPool", "GlobalLpPool")
def pool_as_slices(g: Builder, x: Value) -> Value:
    """Pool one axis after another, by combining a slice for each position in the window."""
    require(not g.wants(1))
    if g.node.op == "GlobalLpPool":
        axes = [Windows(axis, x.size(axis), 1, x.size(axis), 1, 1, 0, 0) for axis in range(2, x.rank)]
    else:
        axes = windows_of(g.node)
    require(all(0 < each.kernel <= MOST_TERMS for each in axes))
    x = g.Abs(x) if "Lp" in g.node.op else x
    for each in axes:
        if g.node.op == "MaxPool":
            x = reduce(g.Max, [take(x, each.axis, column) for column in _taps_inside(each).T])
        elif g.node.op == "AveragePool":
            mean = total(_slices_with_zeros(x if each.kernel == 1 else x * (1 / each.kernel), each))
            x = scaled(mean, each.axis, each.kernel / _counted(g, each))
        else:
            x = _norm(g, _slices_with_zeros(x, each), g.attributes["p"])
    return x


@rule("MaxPool")
def max_pool_with_indices(g: Builder, x: Value) -> list[Value]:
    """Find the indices of a MaxPool by comparing a slice for each position in the window with the best."""
    axes = windows_of(g.node)
    require(g.wants(1) and all(each.kernel <= MOST_TERMS for each in axes))
    require(0 < math.prod(x.shape) <= LARGEST_TABLE)
    require(x.rank <= 4, "QNN's compiler can crash on the indices of a volume")
    numbers = np.arange(math.prod(x.shape), dtype=np.int32)
    if g.attributes["storage_order"]:
        numbers = numbers.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.rank - 1, 1, -1))
    places = g.constant(numbers.reshape(x.shape))
    for each in reversed(axes):  # So that the first of equal elements wins, in the order of the rows.
        (best, found), *others = (
            (take(x, each.axis, column), take(places, each.axis, column)) for column in _taps_inside(each).T
        )
        for other, place in others:
            best, found = g.Max(best, other), g.Where(other > best, place, found)
        x, places = best, found
    return [x, places.cast("int64")]


@rule("MaxUnpool")
def max_unpool_as_scatter(g: Builder, x: Value, indices: Value, shape: Value | None = None) -> Value:
    """Write a MaxUnpool as a ScatterND into zeros."""
    kernels = np.array(g.attributes["kernel_shape"])
    pads = np.reshape(g.attributes.get("pads") or [0] * 2 * len(kernels), (2, -1)).sum(axis=0)
    lengths = (np.array(x.shape[2:]) - 1) * (g.attributes.get("strides") or 1) + kernels - pads
    sizes = shape.content.tolist() if shape else [*x.shape[:2], *lengths.tolist()]
    count = math.prod(x.shape)
    require(count and math.prod(sizes) < 2**31)
    zeros = g.Expand(g.constant(0, x.dtype), [math.prod(sizes)])
    return g.ScatterND(zeros, indices.reshape([count, 1]), x.reshape([count])).reshape(sizes)


def _counted(g: Builder, windows: Windows) -> np.ndarray:
    """Return the number that each window's sum is divided by."""
    with_pads = windows.taps < windows.length + windows.after
    return (with_pads if g.attributes.get("count_include_pad") else windows.inside).sum(axis=1)


def _taps_inside(windows: Windows) -> np.ndarray:
    """Return the taps, with each that lies in the padding moved to the nearest one of its window inside."""
    inside = np.ma.masked_array(windows.taps, ~windows.inside)
    return np.clip(windows.taps, inside.min(axis=1).data[:, None], inside.max(axis=1).data[:, None])


def _slices_with_zeros(x: Value, windows: Windows) -> list[Value]:
    later = [0] * (x.rank - 1 - windows.axis)
    x = padded(x, [windows.before, *later, windows.overhang, *later])
    return [take(x, windows.axis, column + windows.before) for column in windows.taps.T]


def _norm(g: Builder, parts: list[Value], p: int) -> Value:
    """Return the p-norm of non-negative parts. They are divided by the largest, so no power overflows."""
    if p == 1 or len(parts) == 1:
        return total(parts)
    largest = g.Clip(reduce(g.Max, parts), min=_SAFE_DIVISORS[0], max=_SAFE_DIVISORS[1])
    shares = [part / largest for part in parts]
    if p == 2:
        return g.Sqrt(total(share * share for share in shares)) * largest
    powers = total(g.Pow(share, g.constant(p, share.dtype)) for share in shares)
    return g.Pow(powers, g.constant(1 / p, powers.dtype)) * largest
