"""Holds the rules for ONNX Runtime's own ops of attention."""

import numpy as np

from ..builder import Builder, NotApplicable, Value, require
from ..rule import rule
from . import heads
from .fused import MICROSOFT
from .scatters import written

LONGEST_CACHE = 2**20


@rule("Attention", domain=MICROSOFT)
def fused_attention_as_matmuls(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *shared_buffer: Value | None,
) -> list[Value | None]:
    """Write ONNX Runtime's Attention as its projection, and a Softmax between two MatMuls."""
    settings = g.attributes
    require(
        not (any(shared_buffer) or settings.get("past_present_share_buffer") or settings.get("do_rotary"))
    )
    projected = x @ weight + bias if bias else x @ weight
    ends = np.cumsum([0, *(settings.get("qkv_hidden_sizes") or [weight.size(1) // 3] * 3)]).tolist()
    require(len(ends) == 4)
    query, key, value = (
        heads.split_heads(g, heads.part(g, projected, 2, *ends[at : at + 2]), settings.get("num_heads", 0))
        for at in range(3)
    )
    past_key, past_value = (g.Gather(past, at) for at in (0, 1)) if past else (None, None)
    key, value = heads.after_past(g, past_key, key), heads.after_past(g, past_value, value)
    present = (
        g.Concat(g.Unsqueeze(key, axes=[0]), g.Unsqueeze(value, axes=[0]), axis=0) if g.wants(1) else None
    )
    return [_attended(g, query, key, value, mask, score_bias, past_key), present]


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention_as_matmuls(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_buffer: Value | None,
) -> list[Value]:
    """Write MultiHeadAttention as a Softmax between two MatMuls."""
    require(not any(shared_buffer), "the past and the present share a buffer")
    operands = [x for x in (query, key, value) if x and x.rank in (3, 4)]
    require(len(operands) == 3 and query.rank == 3, "the inputs are packed")
    if g.attributes.get("unidirectional"):
        tokens = {(x.info.type.shape or ())[-2] for x in operands}
        require(len(tokens) == 1 and None not in tokens, "the queries and the keys may differ in number")
    if bias:  # Keys and values that are heads already have had theirs added.
        ends = [0, query.size(2), 2 * query.size(2), bias.size(0)]
        operands = [
            x + heads.part(g, bias, 0, *ends[at : at + 2]) if x.rank == 3 else x
            for at, x in enumerate(operands)
        ]
    query, key, value = (heads.split_heads(g, x, g.attributes.get("num_heads", 0)) for x in operands)
    key, value = heads.after_past(g, past_key, key), heads.after_past(g, past_value, value)
    return [_attended(g, query, key, value, mask, score_bias, past_key), key, value]


def _attended(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    past: Value | None,
) -> Value:
    """Return the attention's result. A masked key has a large number taken from its score, not infinity."""
    scores = heads.scores_of(g, query, key, g.attributes.get("scale") or None)
    fill = g.attributes.get("mask_filter_value", -10000.0)
    masked = heads.hiding(g, [_padding(g, mask, scores)] if mask else [], None, scores.dtype, fill)
    if g.attributes.get("unidirectional"):
        future = heads.outside_window(g, scores, past and heads.length(g, past, 2), -1, 0)
        masked = heads.hiding(g, future, masked, scores.dtype)
    for addend in filter(None, (bias, masked)):
        scores = scores + addend
    return heads.join_heads(g, heads.grouped_product(g, g.Softmax(scores, axis=3), value))


def _padding(g: Builder, mask: Value, scores: Value) -> Value:
    """Return which keys a mask hides. It holds ones and zeros, or each entry's end and perhaps its start."""
    if mask.rank in (2, 3):
        return g.Unsqueeze(mask < 1, axes=[1, 2][: 4 - mask.rank])
    require(
        mask.rank == 1 and mask.size(0) in (batch := scores.size(0), 2 * batch), "the mask has another form"
    )
    keys, limits = heads.positions(g, scores, 3), g.Unsqueeze(mask, axes=[1, 2, 3])
    hidden = keys > heads.part(g, limits, 0, 0, batch) - 1
    return hidden if mask.size(0) == batch else hidden | (keys < heads.part(g, limits, 0, batch, 2 * batch))


@rule("RotaryEmbedding", domain=MICROSOFT)
def fused_rotary_embedding_as_products(g: Builder, x: Value, ids: Value, cos: Value, sin: Value) -> Value:
    """Write ONNX Runtime's RotaryEmbedding as products with the cosines and the sines."""
    settings = g.attributes
    require(not settings.get("is_packed_batching") and settings.get("scale", 1) == 1 and cos.size(-1) > 0)
    split = x
    if x.rank != 4:
        split = heads.split_features(g, x, settings.get("num_heads") or x.size(-1) // (2 * cos.size(-1)))
    require(2 * cos.size(-1) == (settings.get("rotary_embedding_dim") or split.size(3)))
    if ids.rank < 2:  # It holds only the first token's position.
        ids = ids.cast("int32").reshape([1, 1]) + heads.positions(g, x, -2)
    heads_at, interleaved = 1 if x.rank == 4 else 2, settings.get("interleaved", 0)
    turned = heads.rotated(g, split, g.Gather(cos, ids), g.Gather(sin, ids), heads_at, interleaved)
    return turned if x.rank == 4 else g.Reshape(turned, shape=[0, 0, x.size(2)])


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention_as_matmuls(g: Builder, query: Value, *others: Value | None) -> list[Value]:
    """Write a GroupQueryAttention of static shape as an update of its cache, two MatMuls and a Softmax."""
    given: list[Value | None] = [*others, *[None] * 10]
    key, value, past_key, past_value, last, total, cos, sin, ids, bias, *rest = given
    settings = g.attributes
    plain = not any(
        settings.get(name) for name in ("sliding_window_cache", "kv_cache_bit_width", "qk_output")
    )
    require(plain and not any(rest) and settings.get("smooth_softmax") != 1 and settings.get("causal", 1))
    if last is None or total is None:
        raise NotApplicable("the node lacks its lengths")
    (batch, tokens, _), total_length = query.shape, total.content.item()
    require(0 < tokens <= total_length <= LONGEST_CACHE and batch)
    query, key, value = _operands(g, query, key, value)
    require(key.size(2) == tokens)

    # A prompt starts the cache anew, and may be padded on the right. Other tokens end at `last`.
    last = last.reshape([batch, 1])
    start = g.constant(np.zeros((batch, 1)), "int32") if tokens == total_length else last - (tokens - 1)
    if settings.get("do_rotary"):
        require(cos and sin and not (ids and tokens == total_length))
        at = ids or start + heads.positions(g, query, 2)
        tables, interleaved = (g.Gather(cos, at), g.Gather(sin, at)), settings.get("rotary_interleaved", 0)
        query, key = (heads.rotated(g, x, *tables, 1, interleaved) for x in (query, key))
    key, value = (_cache(g, *pair, start, total_length) for pair in ((past_key, key), (past_value, value)))

    scores = heads.scores_of(g, query, heads.part(g, key, 2, 0, total_length), settings.get("scale") or None)
    scores = heads.capped(g, scores, settings.get("softcap", 0))
    require((window := settings.get("local_window_size", -1)) != 0)
    hidden = heads.outside_window(g, scores, start.reshape([batch, 1, 1, 1]), window - 1, 0)
    if tokens == total_length:
        hidden.append(heads.positions(g, scores, 3) > last.reshape([batch, 1, 1, 1]))
    bias = heads.hiding(g, hidden, bias and heads.part(g, bias, 3, 0, total_length), scores.dtype)
    result = heads.grouped_product(
        g, g.Softmax(scores + bias, axis=3), heads.part(g, value, 2, 0, total_length)
    )
    return [heads.join_heads(g, result), key, value]


def _operands(g: Builder, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """Return the heads of the queries, keys and values, which may all be packed in the first."""
    many, few = g.attributes.get("num_heads", 0), g.attributes.get("kv_num_heads", 0)
    if key and value:
        return [heads.split_heads(g, *pair) for pair in ((query, many), (key, few), (value, few))]
    packed, ends = heads.split_heads(g, query, many + 2 * few), [0, many, many + few, many + 2 * few]
    return [heads.part(g, packed, 1, *ends[at : at + 2]) for at in range(3)]


def _cache(g: Builder, past: Value | None, new: Value, start: Value, total_length: int) -> Value:
    """Return each entry's past up to `start`, then the new tokens, and then zeros."""
    require(past is None or past.dtype == new.dtype, "the cache is quantised")
    size = max(total_length, past.size(2) if past else 0)

    def padded(x: Value) -> Value:
        return x if x.size(2) == size else g.Pad(x, pads=[0, 0, 0, 0, 0, 0, size - x.size(2), 0])

    if new.size(2) == total_length:
        return padded(new)
    if past is None or not past.size(2):
        raise NotApplicable("the node has no past, and its tokens are not a prompt")
    steps = g.constant(np.arange(size), "int32") - start
    return written(g, g.Where(g.Unsqueeze(steps < 0, axes=[1, 3]), padded(past), 0), new, steps, 2)
