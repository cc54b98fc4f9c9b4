"""Lists the nodes that a provider accepts and computes wrongly. A test shows each on the runtime alone."""

import math
from typing import Any

from onnx import defs

from affinity.defects import Defect
from affinity.graph import Node

from . import image_forms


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


def _looks_beyond_half(comparison: Node) -> bool:
    """Tell whether a Greater or Less with a constant is true only for numbers that float16 lacks."""
    larger, smaller = map(comparison.constant, (0, 1) if comparison.op == "Greater" else (1, 0))
    limits = ((smaller, 1), (larger, -1))
    return any(c is not None and c.dtype.kind == "f" and (c * sign >= 65504).any() for c, sign in limits)


def _has_empty_tensor(node: Node) -> bool:
    """Tell whether a node writes an empty tensor, or reads one that is no constant."""
    computed = (known for at, known in enumerate(node.inputs) if known and not node.is_constant(at))
    return any(known and 0 in (known.shape or ()) for known in (*computed, *node.outputs))


def _has_stacked_indices(gather: Node) -> bool:
    """Tell whether the indices of a Gather are more than one matrix."""
    indices = gather.inputs[1]
    return any(size != 1 for size in ((indices and indices.shape) or ())[:-2])


def _has_odd_constant_indices(gather: Node) -> bool:
    indices = gather.inputs[1]
    shape = (indices and indices.shape) or ()
    odd = len(shape) > 2 or (len(shape) == 2 and shape[0] == 1)
    return odd and gather.is_constant(1) and gather.attributes["axis"] != 0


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

ON_QNN = (
    Defect(
        "gelu_coarse",
        ["Erf", "Gelu"],
        "QNN has only a fused GELU for this, which is off by up to 0.01",
        seen_in="2.7",
        coarse=True,
    ),
    Defect("exp_range", ["Exp"], "QNN's Exp gives arbitrary numbers below -88 and above 88", seen_in="2.7"),
    Defect(
        "softplus_range",
        ["Softplus", "Mish"],
        "QNN's Softplus and Mish are off by up to 0.02, and give arbitrary numbers below -88",
        seen_in="2.7",
    ),
    Defect(
        "log_softmax_range",
        ["LogSoftmax"],
        "QNN's LogSoftmax is wrong if elements lie far apart",
        seen_in="2.7",
    ),
    Defect("reduce_l2_range", ["ReduceL2"], "QNN's ReduceL2 gives no result above 362", seen_in="2.7"),
    Defect(
        "mod_rounds",
        ["Mod"],
        "QNN's Mod rounds numbers above 2048, even integers",
        seen_in="2.7",
        equal={"fmod": [0]},
    ),
    Defect("one_hot_negative", ["OneHot"], "QNN's OneHot ignores negative indices", seen_in="2.7"),
    Defect(
        "comparison_with_infinity",
        ["Greater", "Less"],
        "QNN takes a number beyond float16 for NaN, so this comparison is never true",
        seen_in="2.7",
        when=_looks_beyond_half,
    ),
    Defect(
        "empty_tensor",
        sorted({schema.name for schema in defs.get_all_schemas()}),
        "QNN's compiler kills the process on an empty tensor",
        seen_in="2.7",
        when=_has_empty_tensor,
    ),
    Defect(
        "computed_negative_indices",
        ["GatherElements", "ScatterElements", "ScatterND"],
        "QNN misreads indices that are computed at run time, if they are negative",
        seen_in="2.7",
        run_time_input=1,
    ),
    Defect(
        "gather_stacked_indices",
        ["Gather"],
        "QNN can mix up a Gather's computed indices if they have rank 3 or more",
        seen_in="2.7",
        run_time_input=1,
        when=_has_stacked_indices,
    ),
    Defect(
        "gather_one_row",
        ["Gather"],
        "QNN's Gather on an inner axis can be wrong if its constant indices are one row, or of rank 3 and up",
        seen_in="2.7",
        when=_has_odd_constant_indices,
    ),
    Defect(
        "cast_to_bool",
        ["Cast"],
        "QNN's Cast of a negative integer to bool gives false",
        seen_in="2.7",
        equal={"to": [9]},
        when=lambda cast: any(known and "int" in (known.dtype or "") for known in cast.inputs),
    ),
    Defect(
        "transpose_int64",
        ["Transpose"],
        "QNN fails at run time if a Transpose of int64 writes a subgraph's output",
        seen_in="2.7",
        when=lambda transpose: any(known and known.dtype == "int64" for known in transpose.inputs),
    ),
    Defect(
        "reshape_int64",
        ["Cast", "Expand", "Gather", "Reshape", "Unsqueeze"],
        "QNN can crash on a node that gives int64 of rank 5",
        seen_in="2.7",
        when=lambda node: any(y and y.dtype == "int64" and len(y.shape or ()) == 5 for y in node.outputs),
    ),
    Defect(
        "attention_window",
        ["Attention"],
        "QNN ignores Attention's window",
        seen_in="2.7",
        when=lambda node: any(
            node.attributes.get(f"{side}_window_size", -1) >= 0 for side in ("left", "right")
        ),
    ),
    Defect(
        "average_pool_padding",
        ["AveragePool", "LpPool"],
        "QNN can give wrong averages or crash if a window reaches past the input",
        seen_in="2.7",
        when=image_forms.reads_padding,
    ),
    Defect(
        "max_pool_padding",
        ["MaxPool"],
        "QNN can leave zeros in a padded MaxPool whose size and stride are 2",
        seen_in="2.7",
        when=image_forms.halves_with_padding,
    ),
    Defect(
        "pad_edge",
        ["Pad"],
        "QNN can fill a Pad in edge mode with arbitrary numbers",
        seen_in="2.7",
        equal={"mode": ["edge"]},
    ),
    Defect(
        "max_pool_columns",
        ["MaxPool"],
        "QNN can crash on a MaxPool whose windows are one element wide, in steps of two",
        seen_in="2.7",
        when=image_forms.skips_columns,
    ),
    Defect(
        "lstm_input_forget",
        ["LSTM"],
        "QNN ignores LSTM's input_forget",
        seen_in="2.7",
        equal={"input_forget": [1]},
    ),
    Defect(
        "resize_nearest",
        ["Resize", "Upsample"],
        "QNN rounds the positions of this Resize to other neighbours",
        seen_in="2.7",
        when=image_forms.picks_other_neighbours,
    ),
    Defect(
        "resize_scale",
        ["Resize", "Upsample"],
        "QNN takes the positions of a Resize from its sizes alone",
        seen_in="2.7",
        when=image_forms.has_other_scale,
    ),
    Defect(
        "resize_excluding",
        ["Resize"],
        "QNN ignores Resize's exclude_outside",
        seen_in="2.7",
        equal={"exclude_outside": [1]},
    ),
    Defect(
        "resize_linear",
        ["Resize", "Upsample"],
        "QNN misplaces a linear Resize of opset 10 or of a volume",
        seen_in="2.7",
        when=image_forms.is_old_or_volumetric,
    ),
    Defect(
        "grid_sample_ties",
        ["GridSample"],
        "QNN does not round a point between two pixels to the even one",
        seen_in="2.7",
        equal={"mode": ["nearest"]},
    ),
    Defect(
        "space_to_depth_mode",
        ["SpaceToDepth"],
        "QNN ignores SpaceToDepth's mode",
        seen_in="2.7",
        equal={"mode": ["CRD"]},
    ),
)
