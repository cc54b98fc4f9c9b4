"""Holds the steps that the rules for attention share. Heads are laid out as [batch, head, token, feature]."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..builder import Builder, Value, require
from .formulas import sliced


def is_fixed(x: Value, axis: int) -> bool:
    """Tell whether the length of an axis is known."""
    return isinstance((x.info.type.shape or ())[axis % x.rank], int)


def length(g: Builder, x: Value, axis: int) -> Value:
    """Return the length of an axis as an int32 scalar, which is a constant unless the dimension is open."""
    if is_fixed(x, axis):
        return g.constant(x.size(axis), "int32")
    return g.Gather(g.Shape(x), axis % x.rank).cast("int32")


def positions(g: Builder, x: Value, axis: int) -> Value:
    """Return 0, 1, 2 and so on as int32, with one number for each place on an axis."""
    if is_fixed(x, axis):
        return g.constant(np.arange(x.size(axis)), "int32")
    return g.Range(0, length(g, x, axis), 1)


def part(g: Builder, x: Value, axis: int, start: int, end: int) -> Value:
    """Return the places from `start` up to `end` on one axis."""
    if start == 0 and is_fixed(x, axis) and end >= x.size(axis):
        return x
    return sliced(g, x, axis, start, end)


def split_features(g: Builder, x: Value, heads: int) -> Value:
    """Turn [batch, token, head * feature] into [batch, token, head, feature]."""
    require(x.rank == 3 and heads > 0 and x.size(2) > 0 and x.size(2) % heads == 0)
    return g.Reshape(x, shape=[0, 0, heads, x.size(2) // heads])


def split_heads(g: Builder, x: Value, heads: int) -> Value:
    """Turn [batch, token, head * feature] into heads. A value of rank 4 is taken to be heads already."""
    return x if x.rank == 4 else g.Transpose(split_features(g, x, heads), perm=[0, 2, 1, 3])


def join_heads(g: Builder, x: Value) -> Value:
    """Turn heads into [batch, token, head * feature]."""
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), shape=[0, 0, x.size(1) * x.size(3)])


def after_past(g: Builder, past: Value | None, new: Value) -> Value:
    """Return the past tokens and then the new ones. An empty past is left out, as devices refuse it."""
    return new if past is None or (is_fixed(past, 2) and not past.size(2)) else g.Concat(past, new, axis=2)


def _regrouped(g: Builder, x: Value, heads: int) -> Value:
    if x.info.type.static:
        batch, before, tokens, features = x.shape
        return x.reshape([batch, heads, before * tokens // heads, features])
    return x if x.size(1) == heads else g.Reshape(x, shape=[0, heads, -1, 0])


def grouped_product(g: Builder, x: Value, shared: Value) -> Value:
    """Multiply each head of `x` by the head that its group shares, which is not copied for that."""
    require(x.rank == shared.rank == 4 and shared.size(1) > 0 and x.size(1) % shared.size(1) == 0)
    return _regrouped(g, _regrouped(g, x, shared.size(1)) @ shared, x.size(1))


def scores_of(g: Builder, query: Value, key: Value, scale: float | None) -> Value:
    """Return each query's score for each key. A small scale comes first, so that half precision suffices."""
    require(query.is_float and query.rank == key.rank == 4 and query.size(3) > 0)
    scale = query.size(3) ** -0.5 if scale is None else scale
    scores = grouped_product(
        g, query * scale if abs(scale) < 1 else query, g.Transpose(key, perm=[0, 1, 3, 2])
    )
    return scores if abs(scale) < 1 or scale == 1 else scores * scale


def capped(g: Builder, scores: Value, cap: float) -> Value:
    return g.Tanh(scores / cap) * cap if cap > 0 else scores


def outside_window(g: Builder, scores: Value, offset: Value | None, left: int, right: int) -> list[Value]:
    """Return masks of the keys that lie too far left or right of each query. A reach of -1 has no limit.

    `offset` is the position of the first query among the keys, for all of the batch or for each entry.
    """
    if left < 0 and right < 0:
        return []
    keys, queries = positions(g, scores, 3), g.Unsqueeze(positions(g, scores, 2), axes=[1])
    queries = queries if offset is None else queries + offset
    left, right = min(left, 2**30), min(right, 2**30)
    too_left = [keys < queries - left] if left >= 0 else []
    return too_left + ([keys > (queries + right if right else queries)] if right >= 0 else [])


def hiding(g: Builder, hidden: Sequence[Value], bias: Value | None, dtype: str, fill: float = -np.inf) -> Any:
    """Return the bias, with `fill` wherever one of the masks is true. It is None if there is neither."""
    if not hidden:
        return bias
    return g.Where(reduce(g.Or, hidden), g.constant(fill, dtype), 0 if bias is None else bias)


def rotated(g: Builder, x: Value, cos: Value, sin: Value, heads_at: int, interleaved: bool) -> Value:
    """Rotate pairs of the first features of `x`, which has rank 4, by angles of shape [batch, token, pair].

    It is `x * cos + partner * sin`, where the tables are widened, so that fixed angles cost few nodes.
    """
    pairs, features = cos.size(-1), x.size(3)
    require(cos.rank == sin.rank == 3 and 0 < 2 * pairs <= features and sin.size(-1) == pairs)
    turning = part(g, x, 3, 0, 2 * pairs)
    cos, sin = g.Concat(cos, cos, axis=2), g.Concat(-sin, sin, axis=2)
    if interleaved:
        order = np.arange(2 * pairs).reshape(2, pairs).T.ravel()
        cos, sin = g.Gather(cos, order, axis=2), g.Gather(sin, order, axis=2)
        partner = g.Gather(turning, np.arange(2 * pairs) ^ 1, axis=3)
    else:
        partner = g.Concat(part(g, x, 3, pairs, 2 * pairs), part(g, x, 3, 0, pairs), axis=3)
    turned = turning * g.Unsqueeze(cos, axes=[heads_at]) + partner * g.Unsqueeze(sin, axes=[heads_at])
    return turned if 2 * pairs == features else g.Concat(turned, part(g, x, 3, 2 * pairs, features), axis=3)
