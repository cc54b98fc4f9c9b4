"""QNN's defects in pooling, resizing and sampling are shown on the runtime alone, and avoided."""

import numpy as np
import pytest

from partitioner.verify.error import relative_error
from tests.oracle import check, floats, layout, parse, unsplit

from .test_qnn_arithmetic_defects import on_qnn_alone
from .test_qnn_index_defects import assert_shown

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
    "pad_edge": ('Pad<mode = "edge">(x, w)', 21, IMAGE, np.int64([0, 0, 1, 1, 0, 0, 1, 1])),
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
