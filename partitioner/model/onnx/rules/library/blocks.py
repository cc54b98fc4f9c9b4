"""Holds the rules for the ops that move blocks of an image: SpaceToDepth, DepthToSpace and Col2Im."""

import math

import numpy as np

from ..axes import LARGEST_TABLE, MOST_TERMS, padded, take, total
from ..builder import Builder, Value, require
from ..rule import rule
from ..windows import Windows


@rule("SpaceToDepth")
def space_to_depth_as_transposes(g: Builder, x: Value) -> Value:
    """Write a SpaceToDepth as Reshapes and Transposes of at most five dimensions."""
    block, (channels, height, width) = g.attributes["blocksize"], _image(x)
    height, width = height // block, width // block
    x = g.Transpose(x.reshape([-1, height, block, width, block]), perm=[0, 2, 4, 1, 3])
    if g.attributes.get("mode", "DCR") == "DCR":
        x = g.Transpose(x.reshape([-1, channels, block * block, height * width]), perm=[0, 2, 1, 3])
    return x.reshape([-1, channels * block * block, height, width])


@rule("DepthToSpace")
def depth_to_space_as_transposes(g: Builder, x: Value) -> Value:
    """Write a DepthToSpace as Reshapes and Transposes of at most five dimensions."""
    block, (channels, height, width) = g.attributes["blocksize"], _image(x)
    channels //= block * block
    if g.attributes.get("mode", "DCR") == "DCR":
        x = g.Transpose(x.reshape([-1, block * block, channels, height * width]), perm=[0, 2, 1, 3])
    x = g.Transpose(x.reshape([-1, block, block, height, width]), perm=[0, 3, 1, 4, 2])
    return x.reshape([-1, channels, height * block, width * block])


@rule("Col2Im")
def col2im_as_gathers(g: Builder, x: Value, image: Value, block: Value) -> Value:
    """Write a Col2Im as a sum of Gathers, one for each of the blocks that can cover a pixel."""
    sizes, kernels = image.content.tolist(), block.content.tolist()
    channels, count = x.size(1) // math.prod(kernels), math.prod(kernels) * x.size(2)
    require(channels and 0 < count <= LARGEST_TABLE and 0 < math.prod(sizes) <= LARGEST_TABLE)
    pixels = _pixels(g, sizes, kernels)
    order = np.flatnonzero(pixels >= 0)
    order = order[np.argsort(pixels[order], kind="stable")]
    layers = np.arange(len(order)) - np.searchsorted(pixels[order], pixels[order])
    depth = layers.max(initial=0) + 1
    require(len(pixels) == count and depth <= MOST_TERMS and depth * math.prod(sizes) <= LARGEST_TABLE)
    table = np.full((depth, math.prod(sizes)), count)  # At `count` lies the zero that is padded below.
    table[layers, pixels[order]] = order
    columns = padded(x.reshape([-1, channels, count]), [0, 1])
    return total(take(columns, 2, row) for row in table).reshape([-1, channels, *sizes])


def _pixels(g: Builder, sizes: list[int], kernels: list[int]) -> np.ndarray:
    """Return the number of the pixel that each element of a channel's columns is added to, or -1."""
    rank, places = len(sizes), []
    for at, (size, kernel) in enumerate(zip(sizes, kernels, strict=True)):
        stride, dilation = ((g.attributes.get(name) or [1] * rank)[at] for name in ("strides", "dilations"))
        before, after = (g.attributes.get("pads") or [0] * 2 * rank)[at::rank]
        count = (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
        taps = Windows(at, size, count, kernel, stride, dilation, before, after).taps.T
        places.append(np.expand_dims(taps, [axis for axis in range(2 * rank) if axis % rank != at]))
    places = list(np.broadcast_arrays(*places))
    inside = np.all([(at >= 0) & (at < size) for at, size in zip(places, sizes, strict=True)], axis=0)
    return np.where(inside, np.ravel_multi_index(places, sizes, mode="clip"), -1).ravel()


def _image(x: Value) -> list[int]:
    """Return channels, height and width. Only the batch may be open or empty, as -1 stands for it."""
    sizes = [x.size(axis) for axis in (1, 2, 3)]
    require(all(sizes), "the image is empty")
    return sizes
