"""The rules for AffineGrid, GridSample and DeformConv."""

from functools import partial

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.oracle import floats, parse
from tests.rule_checks import check_rule, trial_inputs


def with_small_infinities(model):
    """Whether a sum of the largest floats overflows depends on its order, which ONNX leaves open."""
    inputs = [each["x"] for each in trial_inputs(model)]
    return [{"x": np.where(np.isfinite(x), np.clip(x, -100, 100), x)} for x in inputs]


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [[3, 1, 4, 6], [3, 2, 2, 6, 4]])
def test_affine_grid_as_matmul(size, corners):
    rank = len(size) - 2
    text = f"g (float[n,{rank},{rank + 1}] x) => (y) {{ y = AffineGrid<align_corners = {corners}>(x, s) }}"
    model = parse(text, s=np.int64(size))
    check_rule("affine_grid_as_matmul", model, with_small_infinities(model))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "opset", "sizes"), [("bicubic", 16, [5, 4]), ("nearest", 22, [5, 4]), ("linear", 22, [3, 5, 4])]
)
def test_grid_sample_as_gather(padding, mode, opset, sizes):
    grid = floats(2, *[3] * len(sizes), len(sizes))
    if mode == "nearest":  # Many of these lie just between two pixels.
        grid = np.round(grid * 2) / 2
    for corners in (0, 1):
        attributes = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
        text = f"g (float{[2, 3, *sizes]} x) => (y) {{ y = GridSample<{attributes}>(x, grid) }}"
        model = parse(text, opset, grid=grid)
        check_rule("grid_sample_as_gather", model, with_small_infinities(model))


@pytest.mark.parametrize(
    ("attributes", "operands", "groups", "offset_groups", "counts"),
    [
        ("kernel_shape = [2,3]", "", 1, 1, (4, 4)),
        ("group = 2, offset_group = 4, pads = [1,0,2,1], strides = [2,1]", ", b, m", 2, 4, (4, 5)),
        ("offset_group = 2, dilations = [2,1]", ", , m", 1, 2, (3, 4)),
    ],
)
def test_deform_conv_as_grid_sample(attributes, operands, groups, offset_groups, counts):
    model = parse(
        f"g (float[2,4,5,6] x) => (y) {{ y = DeformConv<{attributes}>(x, w, o{operands}) }}",
        22,
        w=floats(6, 4 // groups, 2, 3),
        o=floats(2, offset_groups * 12, *counts) * 2,
        b=floats(6),
        m=floats(2, offset_groups * 6, *counts),
    )
    inputs = with_small_infinities(model)
    check_rule("deform_conv_as_grid_sample", model, inputs[:3])
    if groups > 1:  # ONNX Runtime lets an infinity spoil points outside the image, so the definition judges.
        with np.errstate(invalid="ignore"):
            check_rule(
                "deform_conv_as_grid_sample",
                model,
                inputs[4:5],
                oracle=partial(ReferenceEvaluator(model).run, None),
            )
