"""Lists the ONNX nodes that OpenVINO accepts and gets wrong. A test shows each on the runtime alone."""

from affinity.defects import Defect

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
