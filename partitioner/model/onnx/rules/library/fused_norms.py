"""Holds the rules for ONNX Runtime's own forms of layer normalisation."""

import math

from ..builder import Builder, Value, require
from ..rule import rule
from . import heads
from .formulas import axis_of, magnitude, reduced
from .fused import MICROSOFT


@rule("SimplifiedLayerNormalization")
def simplified_norm_as_standard(g: Builder, x: Value, scale: Value) -> Value:
    """Write SimplifiedLayerNormalization as RMSNormalization, or with reductions before opset 23."""
    return _rms_norm(g, x, scale, g.attributes.get("axis", -1), g.attributes.get("epsilon", 1e-5))


@rule("SkipLayerNormalization", domain=MICROSOFT)
def skip_norm_as_standard(
    g: Builder, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None
) -> list[Value | None]:
    """Write SkipLayerNormalization as Adds and a LayerNormalization."""
    total = x + skip + bias if bias else x + skip
    return [_layer_norm(g, total, scale, shift), None, None, total]


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_norm_as_standard(
    g: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[Value | None]:
    """Write SkipSimplifiedLayerNormalization as Adds and an RMSNormalization."""
    total = x + skip + bias if bias else x + skip
    return [_rms_norm(g, total, scale, -1, g.attributes.get("epsilon", 1e-12)), None, None, total]


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_norm_as_standard(
    g: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    place_ids: Value | None = None,
) -> list[Value | None]:
    """Write EmbedLayerNormalization as Gathers, Adds and a LayerNormalization."""
    total = g.Gather(words, ids) + g.Gather(places, place_ids or heads.positions(g, ids, 1))
    if segment_ids:
        require(segments)
        total = total + g.Gather(segments, segment_ids)
    counted = None
    if g.wants(1):
        ones = g.Equal(mask, 1).cast("int32") if mask else ids * 0
        counted = g.ReduceSum(ones, axes=[1], keepdims=0)
    return [_layer_norm(g, total, scale, shift), counted, total]


def _layer_norm(g: Builder, x: Value, scale: Value, shift: Value | None) -> Value:
    epsilon = g.attributes.get("epsilon", 1e-12)
    if g.opset >= 17:
        return g.LayerNormalization(x, scale, shift, epsilon=epsilon)
    scaled = _rms_norm(g, x - reduced(g, "ReduceMean", x, [x.rank - 1]), scale, -1, epsilon)
    return scaled + shift if shift else scaled


def _rms_norm(g: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Value:
    if g.opset >= 23:
        return g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    require(epsilon >= 0)
    axes, least = range(axis_of(x, axis), x.rank), math.sqrt(epsilon)
    divisor = magnitude(g, x, axes, least)  # It keeps the squares within half precision.
    scaled, floor = x / divisor, least / divisor
    root = g.Sqrt(reduced(g, "ReduceMean", scaled * scaled, axes) + floor * floor)
    return (scaled / root).cast(scale.dtype) * scale
