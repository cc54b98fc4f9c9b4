"""Holds the rules that turn a gather with constant indices into a plain Gather, or a Reshape."""

import math
from collections.abc import Sequence

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule


@rule("GatherND")
def gather_nd_as_gather(g: Builder, data: Value, indices: Value) -> Value:
    """Merge the axes that constant indices point into, and gather along the merged axis."""
    given, batches = indices.content, g.attributes.get("batch_dims", 0)
    require(given.ndim > batches and given.shape[:batches] == data.shape[:batches])
    batch = np.indices(given.shape[:-1], sparse=True)[:batches]
    return _picked(g, data, [*batch, *np.moveaxis(given, -1, 0)])


@rule("GatherElements")
def gather_elements_as_gather(g: Builder, data: Value, indices: Value) -> Value:
    """Flatten the data, and gather the elements that constant indices point to."""
    given = indices.content
    require(given.ndim == data.rank > 0)
    coordinates: list[np.ndarray] = list(np.indices(given.shape, sparse=True))
    coordinates[g.attributes.get("axis", 0)] = given
    return _picked(g, data, coordinates)


def _picked(g: Builder, data: Value, coordinates: Sequence[np.ndarray]) -> Value:
    """Return `data[coordinates]`, where there is one array of coordinates for each leading axis."""
    require(0 < len(coordinates) <= data.rank and 0 not in data.shape)
    lengths, rest = data.shape[: len(coordinates)], data.shape[len(coordinates) :]
    for along, length in zip(coordinates, lengths, strict=True):
        require(along.size and -length <= along.min() and along.max() < length, "an index is out of range")
    flat = np.asarray(np.ravel_multi_index(tuple(coordinates), lengths, mode="wrap"), np.int64)
    rows, shape = math.prod(lengths), (*flat.shape, *rest)
    if flat.size == rows and np.array_equal(flat.ravel(), np.arange(rows)):
        return data.reshape(shape)
    return g.Gather(data.reshape((rows, *rest)), flat.ravel()).reshape(shape)
