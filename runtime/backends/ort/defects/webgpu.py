"""The known defects of the WebGPU provider."""

import math
from typing import Any

from affinity.defects import Defect
from affinity.graph import Node


def _weight_shape(conv: Node) -> Any:
    """Return the shape of a Conv's weight, or None if a dimension is unknown."""
    weight = conv.inputs[1]
    return weight.shape if weight and weight.static else None


def _inputs_in_threes(conv: Node) -> bool:
    if (shape := _weight_shape(conv)) is None:
        return True
    (outputs, inputs, *kernel), attributes = shape, conv.attributes
    pointwise = {*kernel, *attributes.get("strides", ())} == {1} and not any(attributes.get("pads", ()))
    in_threes = inputs > 3 and inputs % 3 == 0 and inputs % 4 != 0
    return attributes.get("group", 1) == 1 and in_threes and outputs % 4 == 0 and not pointwise


def _vector_spans_groups(conv: Node) -> bool:
    if (shape := _weight_shape(conv)) is None:
        return True
    each = shape[0] // conv.attributes.get("group", 1)
    return each > 4 and each % math.gcd(shape[0], 4) != 0


ON_WEBGPU = (
    Defect(
        "batch_norm_training",
        ["BatchNormalization"],
        "WebGPU fails on BatchNormalization's training mode, and only at run time",
        seen_in="0.4",
        equal={"training_mode": [1]},
    ),
    Defect(
        "conv_channels",
        ["Conv"],
        "WebGPU misreads a Conv's input channels if they are a multiple of 3 and not of 4",
        seen_in="0.4",
        when=_inputs_in_threes,
    ),
    Defect(
        "conv_groups",
        ["Conv"],
        "WebGPU mixes a Conv's groups if its vectors of output channels do not fit them",
        seen_in="0.4",
        when=_vector_spans_groups,
    ),
    Defect(
        "resize_antialias_fails",
        ["Resize"],
        "WebGPU fails on Resize's antialias, and only at run time",
        seen_in="0.4",
        equal={"antialias": [1]},
    ),
    Defect(
        "instance_norm_epsilon",
        ["InstanceNormalization"],
        "WebGPU gives every InstanceNormalization the epsilon of the first one that it ran",
        seen_in="0.4",
        when=lambda node: not math.isclose(node.attributes["epsilon"], 1e-5, rel_tol=1e-3),
    ),
    Defect(
        "conv_transpose_3d",
        ["ConvTranspose"],
        "WebGPU fails on a ConvTranspose in three dimensions, and only at run time",
        seen_in="0.4",
        when=lambda conv: any(known and len(known.shape or ()) > 4 for known in conv.inputs),
    ),
    Defect(
        "max_pool_indices",
        ["MaxPool"],
        "WebGPU fails on MaxPool's output of indices, and only at run time",
        seen_in="0.4",
        when=lambda pool: any(pool.outputs[1:]),
    ),
    Defect(
        "pad_wrap_negative",
        ["Pad"],
        "WebGPU wraps around the uncut input if a Pad also cuts",
        seen_in="0.4",
        equal={"mode": ["wrap"]},
        when=lambda pad: (pads := pad.constant(1)) is None or bool((pads < 0).any()),
    ),
    Defect(
        "reduce_empty",
        ["ReduceMax", "ReduceMin"],
        "WebGPU fails on the maximum or minimum of an empty tensor, and only at run time",
        seen_in="0.4",
        when=lambda node: any(known and 0 in (known.shape or ()) for known in node.inputs[:1]),
    ),
    Defect(
        "fused_conv_addend",
        ["FusedConv"],
        "WebGPU ignores the input that a FusedConv adds to its result",
        seen_in="0.4",
        given_input=3,
    ),
    Defect(
        "attention_padding_mask",
        ["MultiHeadAttention"],
        "WebGPU fails on MultiHeadAttention's padding mask, and only at run time",
        seen_in="0.4",
        given_input=4,
    ),
    Defect(
        "group_query_softcap",
        ["GroupQueryAttention"],
        "WebGPU ignores GroupQueryAttention's softcap",
        seen_in="0.4",
        unequal={"softcap": [0]},
    ),
    Defect(
        "group_query_positions",
        ["GroupQueryAttention"],
        "WebGPU ignores GroupQueryAttention's position_ids",
        seen_in="0.4",
        given_input=9,
    ),
)
