"""Holds the rules for the ops that read an image between its pixels, and for the grid that they use."""

import math

import numpy as np

from ..axes import LARGEST_TABLE, take
from ..builder import Builder, Value, require
from ..rule import rule

_CUBIC = -0.75
"""The coefficient of the cubic weights, which GridSample fixes."""


@rule("AffineGrid")
def affine_grid_as_matmul(g: Builder, theta: Value, size: Value) -> Value:
    """Write an AffineGrid as a MatMul with the constant grid of the image."""
    (batch, _, *lengths), corners = size.content.tolist(), g.attributes["align_corners"]
    require(0 < math.prod(lengths) * (len(lengths) + 1) <= LARGEST_TABLE)
    require(not corners or 1 not in lengths, "runtimes differ on where a single pixel lies")
    lines = [np.linspace(-1, 1, n) * (1 if corners else (n - 1) / n) for n in lengths]
    grid = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(lengths)]).reshape(
        len(lengths) + 1, -1
    )
    return g.Transpose(theta @ grid, perm=[0, 2, 1]).reshape([batch, *lengths, len(lengths)])


@rule("GridSample")
def grid_sample_as_gather(g: Builder, x: Value, grid: Value) -> Value:
    """Write a GridSample as a Gather of the pixels around each point, and their weighted sum."""
    (batch, channels, *sizes), counts = x.shape, grid.shape[1:-1]
    points, corners = math.prod(counts), g.attributes["align_corners"]
    require(x.dtype == grid.dtype and batch * channels * points and min(sizes) > corners)
    require(batch * math.prod(sizes) < 2**31 and len(sizes) <= 3)
    grid = grid.reshape([batch, points, len(sizes)])
    index, weight, overshoot = g.constant(np.arange(batch).reshape(-1, 1, 1), "int32"), None, None
    for at, size in enumerate(sizes):  # A grid lists the axes from last to first.
        place = take(grid, 2, [len(sizes) - 1 - at]).reshape([batch, 1, points])
        taps, weights = _neighbours(g, place * ((size - corners) / 2) + (size - 1) / 2)
        pixel = g.Clip(_reflected(g, taps, size), min=0, max=size - 1)
        index = _paired("Add", index * size, pixel.cast("int32"))
        weight = _paired("Mul", weight, weights) if weights else None
        if g.attributes["padding_mode"] == "zeros":
            overshoot = _paired("Max", overshoot, g.Abs(taps - pixel))
    image = g.Transpose(x.reshape([batch, channels, math.prod(sizes)]), perm=[1, 0, 2]).reshape(
        [channels, -1]
    )
    read = g.Gather(image, index.reshape([math.prod(index.shape)]), axis=1).reshape([channels, *index.shape])
    if overshoot:
        read = g.Where(overshoot < 0.5, read, 0)
    if weight:
        read = g.ReduceSum(read * weight, axes=[2])
    return g.Transpose(read, perm=[1, 0, 2, 3]).reshape([batch, channels, *counts])


@rule("DeformConv")
def deform_conv_as_grid_sample(
    g: Builder, x: Value, weight: Value, offset: Value, bias: Value | None = None, mask: Value | None = None
) -> Value:
    """Write a DeformConv as a GridSample that reads each window's points, and a Conv of size 1 over them."""
    require(x.rank == 4)
    (batch, channels, *sizes), (outputs, inputs, *kernels) = x.shape, weight.shape
    counts, groups = offset.shape[2:], g.attributes["offset_group"]
    taps, points = math.prod(kernels), math.prod(counts)
    require(batch * channels * outputs and min(sizes) > 0 and 0 < 2 * taps * points <= LARGEST_TABLE)
    strides, dilations = (np.array(g.attributes.get(name) or [1, 1]) for name in ("strides", "dilations"))
    starts = np.indices(counts).reshape(2, -1).T * strides - (g.attributes.get("pads") or [0, 0])[:2]
    places = starts + (np.indices(kernels).reshape(2, -1).T * dilations)[:, None]
    shifts = g.Transpose(offset.reshape([batch * groups, taps, 2, points]), perm=[0, 1, 3, 2])
    grid = shifts * (2 / np.array(sizes)) + ((2 * places + 1) / sizes - 1)
    images = x.reshape([batch * groups, channels // groups, *sizes])
    read = g.GridSample(images, take(grid, 3, [1, 0]))  # A grid has x first, and an offset has y first.
    if mask:
        read = read * mask.reshape([batch * groups, 1, taps, points])
    columns = read.reshape([batch, channels * taps, *counts])
    return g.Conv(columns, weight.reshape([outputs, inputs * taps, 1, 1]), bias, group=g.attributes["group"])


def _neighbours(g: Builder, place: Value) -> tuple[Value, Value | None]:
    """Return the pixels of one axis that each point reads, along the second axis, and their weights."""
    if g.attributes["mode"] == "nearest":
        return g.Round(place), None
    first = g.Floor(place)
    t = place - first
    s = 1 - t
    if "linear" in g.attributes["mode"]:
        return first + np.arange(2)[:, None], g.Concat(s, t, axis=1)
    outer = t * s * _CUBIC
    inner = [(u * (_CUBIC + 2) - (_CUBIC + 3)) * u * u + 1 for u in (t, s)]
    return first + np.arange(-1, 3)[:, None], g.Concat(outer * s, *inner, outer * t, axis=1)


def _reflected(g: Builder, taps: Value, size: int) -> Value:
    if g.attributes["padding_mode"] != "reflection":
        return taps
    corners = g.attributes["align_corners"]
    period = 2 * (size - corners)
    phase = taps - g.Floor((taps + 0.5) / period) * period
    return g.Min(phase, period - 1 + corners - phase)


def _paired(op: str, first: Value | None, second: Value) -> Value:
    """Combine each neighbour on the earlier axes with each on the next axis."""
    if first is None:
        return second
    g, (batch, count, points) = second.builder, second.shape
    pairs = g.op(op, g.Unsqueeze(first, axes=[2]), g.Unsqueeze(second, axes=[1]))
    return pairs.reshape([batch, first.size(1) * count, points])
