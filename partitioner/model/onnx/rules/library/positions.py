"""Holds the rules for ops whose result depends on an element's position: CumSum, Trilu, OneHot and Det."""

from functools import reduce
from itertools import combinations, permutations
from operator import mul

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import axis_of, flipped, padded, reduced, sliced

_LARGEST_MASK = 2**22
_LARGEST_DEPTH = 2**19
_LARGEST_MATRIX = 4


@rule("CumSum")
def cumsum_forwards(g: Builder, x: Value, axis: Value) -> Value:
    """Write a reversed or exclusive CumSum as a plain one, on an axis that is reversed or shifted."""
    reverse, exclusive = g.attributes["reverse"], g.attributes["exclusive"]
    require(reverse or exclusive)
    along = axis_of(x, axis.content.item())
    require(x.size(along), "the axis is empty")
    x = flipped(g, x, along) if reverse else x
    y = g.CumSum(_shifted(g, x, along, 1) if exclusive else x, along)
    return flipped(g, y, along) if reverse else y


@rule("CumSum")
def cumsum_as_shifts(g: Builder, x: Value, axis: Value) -> Value:
    """Write CumSum on a static axis by adding copies that are shifted by 1, 2, 4 and so on."""
    along, direction = axis_of(x, axis.content.item()), -1 if g.attributes["reverse"] else 1
    length = x.size(along)
    require(length, "the axis is empty")
    if g.attributes["exclusive"]:
        x = _shifted(g, x, along, direction)
    for step in range((length - 1).bit_length()):
        x = x + _shifted(g, x, along, direction * 2**step)
    return x


@rule("Trilu")
def trilu_as_where(g: Builder, x: Value, k: Value | None = None) -> Value:
    """Write Trilu on static axes as a choice between x and 0 by a constant mask."""
    rows, columns, diagonal = x.size(-2), x.size(-1), 0 if k is None else k.content.item()
    require(rows * columns <= _LARGEST_MASK, "the mask would be too large")
    require(x.dtype != "string")
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    mask = offsets >= diagonal if g.attributes["upper"] else offsets <= diagonal
    return x & mask if x.dtype == "bool" else g.Where(mask, x, 0)


@rule("OneHot")
def one_hot_as_equal(g: Builder, indices: Value, depth: Value, values: Value) -> Value:
    """Write OneHot with a constant depth as a comparison of the indices with each position."""
    count, axis, rank = int(depth.content.item()), g.attributes["axis"], indices.rank + 1
    require(0 < count <= _LARGEST_DEPTH and -rank <= axis < rank)
    positions = np.arange(count).reshape(-1, *[1] * (rank - axis % rank - 1))
    column = g.Unsqueeze(
        indices.cast("int64" if indices.dtype.endswith("int64") else "int32"), axes=[axis % rank]
    )
    hit = g.Equal(column, positions)
    if g.opset >= 11:  # From then on, a negative index counts from the end.
        hit = hit | g.Equal(column, positions - count)
    return g.Where(hit, sliced(g, values, 0, 1, 2), sliced(g, values, 0, 0, 1))


@rule("Det")
def det_as_products(g: Builder, x: Value) -> Value:
    """Write the determinant of a matrix of up to four rows as the signed sum of its products."""
    size, last = x.size(-1), x.rank - 1
    require(0 < size <= _LARGEST_MATRIX and x.rank >= 2, "the matrix is empty or too large")
    orders = np.array(list(permutations(range(size))))
    signs = [(-1) ** sum(a > b for a, b in combinations(order, 2)) for order in orders]
    factors = (g.Gather(sliced(g, x, last - 1, at, at + 1), orders[:, at], axis=last) for at in range(size))
    return reduced(g, "ReduceSum", reduce(mul, factors) * signs, [last - 1, last], keep=False)


def _shifted(g: Builder, x: Value, axis: int, places: int) -> Value:
    """Move the elements towards the end of an axis, or its start if `places` is negative. Zeros come in."""
    before, after = max(places, 0), max(-places, 0)
    return sliced(g, padded(g, x, axis, before, after), axis, after, after + x.size(axis))
