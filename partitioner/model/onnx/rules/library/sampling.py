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
def cubic_sample_as_nearest(g: Builder, x: Value, grid: Value) -> Value:
    """Write a cubic GridSample as a weighted sum of the 16 pixels around each point."""
    require("cubic" in g.attributes["mode"] and x.rank == 4 and x.dtype == grid.dtype)
    (batch, height, width, _), corners = grid.shape, g.attributes["align_corners"]
    sizes, points = np.array([x.size(3), x.size(2)]), height * width
    require(batch * points * x.size(1) and sizes.min() > corners)
    half, centre = (sizes - corners) / 2, (sizes - 1) / 2
    places = grid.reshape([batch, 1, points, 2]) * half + centre
    corner = g.Floor(places)
    t = places - corner
    s = 1 - t
    outer = t * s * _CUBIC
    inner = [((u * (_CUBIC + 2) - (_CUBIC + 3)) * u * u + 1) for u in (t, s)]
    both = g.Concat(outer * s, *inner, outer * t, axis=1)
    across = take(both, 3, [0]).reshape([batch, 1, 4, points])
    down = take(both, 3, [1]).reshape([batch, 4, 1, points])
    steps = np.stack(np.meshgrid(range(-1, 3), range(-1, 3)), axis=-1).reshape(1, 16, 1, 2)
    around = (corner + (steps - centre)) / half
    pixels = g.GridSample(x, around, **{**g.attributes, "mode": "nearest"})
    terms = pixels * (down * across).reshape([batch, 1, 16, points])
    return g.ReduceSum(terms, axes=[2], keepdims=0).reshape([batch, x.size(1), height, width])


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
