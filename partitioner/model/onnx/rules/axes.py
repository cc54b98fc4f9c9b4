"""Writes the steps along single axes that many rules share: picking, padding and weighting elements."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add

import numpy as np

from .builder import Value, require

LARGEST_TABLE = 2**20
"""A rule makes no table of indices or weights with more elements."""
MOST_TERMS = 64
"""A rule joins or adds up no more values than this along one axis."""


def take(x: Value, axis: int, indices: Sequence[int] | np.ndarray) -> Value:
    """Pick the elements at constant, non-negative positions, with a Slice if they rise evenly."""
    g, at = x.builder, np.asarray(indices, np.int64)
    steps = set(np.diff(at).tolist()) or {1}
    if len(steps) > 1 or min(steps) < 1 or (min(steps) > 1 and g.opset < 10):
        require(at.size <= LARGEST_TABLE, "the table of indices would be too large")
        return g.Gather(x, at.astype(np.int32), axis=axis)
    (step,), (start, end) = steps, (at[0], at[-1] + 1) if at.size else (0, 0)
    if (start, step) == (0, 1) and x.info.type.shape and x.info.type.shape[axis] == end:
        return x
    return g.Slice(x, starts=[start], ends=[end], axes=[axis], steps=None if step == 1 else [step])


def padded(x: Value, pads: Sequence[int], fill: Value | None = None, mode: str = "constant") -> Value:
    """Add elements at the ends of the last axes. `pads` has their numbers at the starts, then at the ends."""
    if not any(pads):
        return x
    half = len(pads) // 2
    others = [0] * (x.rank - half)
    named = {"value" if x.builder.opset < 11 else "constant_value": fill}
    return x.builder.Pad(x, pads=[*others, *pads[:half], *others, *pads[half:]], mode=mode, **named)


def cropped(x: Value, pads: Sequence[int]) -> Value:
    """Remove elements from the ends of each axis where `pads`, which covers all axes, is negative."""
    before, after = pads[: x.rank], pads[x.rank :]
    if not (axes := [axis for axis in range(x.rank) if min(before[axis], after[axis]) < 0]):
        return x
    ends = [after[axis] if after[axis] < 0 else 2**31 - 1 for axis in axes]
    return x.builder.Slice(x, starts=[max(-before[axis], 0) for axis in axes], ends=ends, axes=axes)


def scaled(x: Value, axis: int, factors: np.ndarray) -> Value:
    """Multiply each position of an axis by a constant of its own."""
    if len(set(factors.tolist())) == 1:
        return x if factors[0] == 1 else x * float(factors[0])
    return x * along(x, axis, factors)


def along(x: Value, axis: int, vector: np.ndarray) -> np.ndarray:
    """Return a vector in the shape that broadcasts along one axis of `x`. QNN can crash on a lower rank."""
    return vector.reshape([-1 if at == axis else 1 for at in range(x.rank)])


def total(terms: Iterable[Value]) -> Value:
    return reduce(add, terms)


def clipped(x: Value, low: Value | int, high: Value | int) -> Value:
    """Clip integers, which Clip itself takes only from opset 12 on."""
    g = x.builder
    if g.opset >= 12:
        return g.Clip(x, low, high)
    x = g.Where(x < low, low, x)
    return g.Where(x > high, high, x)
