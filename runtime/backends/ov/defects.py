"""Lists the ONNX nodes that OpenVINO accepts and gets wrong. A test shows each on the runtime alone."""

from affinity.defects import Defect
from affinity.graph import LAYERS, Node, op_set

_REDUCTIONS = op_set(
    """GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"""
)
_BY_CHANNEL = op_set("Add BatchNormalization Div Mul PRelu Sub")
_MOST_FUSED = 8


def _is_scaled_by_channel(reduction: Node) -> bool:
    """Tell whether a reduction of rank 3 keeps a batch's channels, which a later constant tells apart."""
    shape = reduction.inputs[0] and reduction.inputs[0].shape
    axes = reduction.attributes.get("axes", reduction.constant(1))
    if not shape or len(shape) != 3 or 1 in shape[:2] or (axes is not None and {1, -2} & {*axes}):
        return False
    node = reduction
    for _ in range(_MOST_FUSED):
        if (reader := node.only_reader()) is None or reader.op in LAYERS:
            return False
        node, constants = reader, [t for at, t in enumerate(reader.inputs) if t and reader.is_constant(at)]
        if len(constants) + 1 < sum(map(bool, node.inputs)):
            return False
        if node.op in _BY_CHANNEL and any(set(known.shape or ()) - {1} for known in constants):
            return True
    return False


ON_ANY_DEVICE = (
    Defect(
        "attention_left_window",
        ["Attention"],
        "OpenVINO ignores Attention's window",
        seen_in="2026.5",
        unequal={"left_window_size": [-1]},
    ),
    Defect(
        "attention_right_window",
        ["Attention"],
        "OpenVINO ignores Attention's window",
        seen_in="2026.5",
        unequal={"right_window_size": [-1]},
    ),
    Defect(
        "dft_axis", ["DFT"], "OpenVINO ignores DFT's axis from opset 20 on", seen_in="2026.5", without="axis"
    ),
    Defect("lstm_peepholes", ["LSTM"], "OpenVINO ignores LSTM's peepholes", seen_in="2026.5", given_input=7),
    Defect(
        "maxpool_ceil",
        ["MaxPool"],
        "OpenVINO adds a window past the edge in MaxPool's ceil mode",
        seen_in="2026.5",
        equal={"ceil_mode": [1]},
    ),
    Defect(
        "resize_antialias",
        ["Resize"],
        "OpenVINO ignores Resize's antialias",
        seen_in="2026.5",
        equal={"antialias": [1]},
    ),
    Defect(
        "resize_aspect_ratio",
        ["Resize"],
        "OpenVINO ignores Resize's keep_aspect_ratio_policy",
        seen_in="2026.5",
        unequal={"keep_aspect_ratio_policy": ["stretch"]},
    ),
    Defect(
        "resize_exclude_outside",
        ["Resize"],
        "OpenVINO ignores Resize's exclude_outside",
        seen_in="2026.5",
        equal={"exclude_outside": [1]},
    ),
    Defect(
        "space_to_depth_crd",
        ["SpaceToDepth"],
        "OpenVINO ignores SpaceToDepth's mode",
        seen_in="2026.5",
        equal={"mode": ["CRD"]},
    ),
    Defect(
        "unique_unsorted",
        ["Unique"],
        "OpenVINO can give zeros for an unsorted Unique",
        seen_in="2026.5",
        equal={"sorted": [0]},
    ),
)

ON_THE_CPU = (
    Defect(
        "reduce_fused_by_channel",
        sorted(_REDUCTIONS),
        "OpenVINO mixes up the channels if it fuses a constant for each into a reduction of rank 3",
        seen_in="2026.5",
        when=_is_scaled_by_channel,
    ),
    Defect(
        "pad_negative",
        ["Pad"],
        "OpenVINO can abort the process on negative pads",
        seen_in="2026.5",
        negative=[1, "pads"],
    ),
    Defect(
        "pad_run_time",
        ["Pad"],
        "OpenVINO can abort the process if pads that are set at run time are negative",
        seen_in="2026.5",
        run_time_input=1,
    ),
    Defect(
        "tile_run_time",
        ["Tile"],
        "OpenVINO can leave Tile's result unwritten if the repeats are set at run time",
        seen_in="2026.5",
        run_time_input=1,
    ),
)
