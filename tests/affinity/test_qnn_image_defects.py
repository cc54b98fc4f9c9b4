"""QNN's defects with images and LSTM are shown on the runtime alone, and avoided."""

import subprocess
import sys

import numpy as np
import pytest

from partitioner.verify.error import relative_error
from tests.oracle import check, floats, layout, parse, unsplit

from .test_qnn_arithmetic_defects import on_qnn_alone
from .test_qnn_index_defects import ALONE, assert_shown

IMAGE = (1, 2, 6, 6)
DOUBLE = np.float32([1, 1, 2, 2])
CASES = {
    "average_pool_padding": (
        "AveragePool<kernel_shape = [5,5], pads = [2,2,2,2], count_include_pad = 1>(x)",
        21,
        (1, 1, 6, 6),
        0,
    ),
    "max_pool_padding": ("MaxPool<kernel_shape = [2,2], strides = [2,2], pads = [1,1,1,1]>(x)", 21, IMAGE, 0),
    "conv_long_reach": ("Conv<dilations = [12], pads = [36,36]>(x, w)", 21, (1, 8, 120), floats(8, 8, 7) / 8),
    "conv_long_reach, row": ("Conv<pads = [0,3,0,3]>(x, w)", 21, (1, 8, 1, 16), floats(8, 8, 1, 7) / 8),
    "pad_edge": ('Pad<mode = "edge">(x, w)', 21, IMAGE, np.int64([0, 0, 1, 1, 0, 0, 1, 1])),
    "lstm_input_forget": ("LSTM<hidden_size = 2, input_forget = 1>(x, w, w)", 21, (3, 1, 2), floats(1, 8, 2)),
    "resize_nearest": ("Resize(x, , , w)", 21, IMAGE, np.int64([1, 2, 9, 9])),
    "resize_scale": ('Resize<mode = "linear">(x, , w)', 21, IMAGE, np.float32([1, 1, 1.6, 1.6])),
    "resize_excluding": ('Resize<mode = "cubic", exclude_outside = 1>(x, , w)', 21, IMAGE, DOUBLE),
    "resize_linear, old": ('Resize<mode = "linear">(x, w)', 10, IMAGE, DOUBLE),
    "resize_linear, volume": (
        'Resize<mode = "linear">(x, , w)',
        21,
        (1, 2, 3, 4, 5),
        np.float32([1, 1, 2, 2, 2]),
    ),
    "grid_sample_ties": ('GridSample<mode = "nearest">(x, w)', 21, IMAGE, np.zeros((1, 1, 1, 2), np.float32)),
    "space_to_depth_mode": ('SpaceToDepth<blocksize = 2, mode = "CRD">(x)', 28, IMAGE, 0),
}


@pytest.mark.parametrize(("call", "opset", "shape", "weight"), CASES.values(), ids=CASES)
def test_defect(call, opset, shape, weight, qnn):
    model = parse(f"g (float{list(shape)} x) => (y) {{ y = {call} }}", opset, w=weight)
    inputs = {"x": floats(*shape)}
    assert layout(check(model, inputs, [qnn, "ORT:CPU"], 4e-3)) == [qnn]
    assert_shown(relative_error(on_qnn_alone(model, inputs), unsplit(model, inputs)) > 1e-2)


def test_max_pool_columns(qnn):
    model = parse("g (float[2,2,8,6] x) => (y) { y = MaxPool<kernel_shape = [2,1], strides = [2,2]>(x) }")
    assert layout(check(model, {"x": floats(2, 2, 8, 6)}, [qnn, "ORT:CPU"], 4e-3)) == [qnn]
    script = ALONE + ".run(None, {'x': numpy.ones((2, 2, 8, 6), 'float32')})"
    command = [sys.executable, "-c", "import numpy" + script]
    done = subprocess.run(command, input=model.SerializeToString(), capture_output=True, timeout=60)
    assert b"compiling" in done.stdout
    assert_shown(done.returncode < 0)
