"""The known defects of the QNN provider."""

from onnx import defs

from affinity.defects import Defect
from affinity.graph import Node

from . import qnn_image_forms as image_forms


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
        "conv_long_reach",
        ["Conv"],
        "QNN loses the far ends of a Conv's window if that is long beside a single row",
        seen_in="2.7",
        when=image_forms.reaches_far_along_a_row,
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
