"""The rule for Resize and Upsample."""

import random

import numpy as np
import pytest

from tests.oracle import floats, parse
from tests.rule_checks import check_rule, rewritten, runner, trial_inputs

RULE = "resize_as_gathers"
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *(f'nearest_mode = "{mode}"' for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    'mode = "linear"',
    'mode = "linear", antialias = 1',
    'mode = "cubic"',
    'mode = "cubic", antialias = 1',
    'mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5',
]


def resize(attributes, operands, opset=21, shape="n,2,6,5", **weights):
    return parse(f"g (float[{shape}] x) => (y) {{ y = Resize<{attributes}>({operands}) }}", opset, **weights)


def check_resize(model):
    """ONNX Runtime multiplies infinities by weights of 0, so they are tried only in nearest mode."""
    inputs = list(trial_inputs(model))
    weighted = any(each.name == "mode" and each.s != b"nearest" for each in model.graph.node[0].attribute)
    check_rule(RULE, model, inputs[:3] if weighted else inputs)


@pytest.mark.parametrize("mode", MODES)
def test_all_coordinate_modes(mode):
    chance = random.Random(mode)
    for coordinates in COORDINATES:
        attributes = f'{mode}, coordinate_transformation_mode = "{coordinates}", axes = [2,3]'
        scales = np.float32([chance.choice([0.4, 0.5, 0.6, 1, 1.7, 2, 3]) for _ in range(2)])
        check_resize(resize(attributes, "x, , s", s=scales))
        policy = chance.choice(["stretch", "stretch", "not_larger", "not_smaller"])
        sizes = np.int64([chance.choice([1, 2, 3, 4, 8, 9, 13]) for _ in range(2)])
        check_resize(resize(f'{attributes}, keep_aspect_ratio_policy = "{policy}"', "x, , , s", s=sizes))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_cropping(mode):
    attributes = (
        f'mode = "{mode}", coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 9.0'
    )
    for region, sizes in (([0.4, 0.6, 0.6, 0.8], [3, 1]), ([-0.3, 0.1, 1.2, 1.7], [9, 4])):
        check_resize(
            resize(attributes + ", axes = [2,3]", "x, r, , s", r=np.float32(region), s=np.int64(sizes))
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    for scales in ([1, 1, 2, 1.5], [1, 1, 0.6, 0.5]):
        check_resize(resize(f'mode = "{mode}"', "x, s", 10, s=np.float32(scales)))
        check_resize(resize(f'mode = "{mode}"', "x, r, s", 11, r=np.float32([]), s=np.float32(scales)))
    text = f'g (float[n,2,3,4] x) => (y) {{ y = Upsample<mode = "{mode}"%s }}'
    check_resize(parse(text % ", scales = [1.0,1.0,2.0,1.5]>(x)", 7))
    check_resize(parse(text % ">(x, s)", 9, s=np.float32([1, 1, 3, 2])))


@pytest.mark.parametrize("mode", [mode for mode in MODES if "antialias" not in mode])
def test_a_scale_that_leaves_one_axis_as_long_as_it_was(mode):
    check_resize(resize(mode, "x, , s", s=np.float32([1, 1, 1.1, 2])))


def test_an_empty_batch():
    check_rule(
        RULE, resize('mode = "linear"', "x, , s", s=np.float32([1, 1, 2, 2])), [{"x": floats(0, 2, 6, 5)}]
    )


def test_an_infinity_reaches_only_the_elements_that_it_has_a_weight_in():
    attributes = 'mode = "linear", coordinate_transformation_mode = "align_corners"'
    run = runner(rewritten(RULE, resize(attributes, "x, , , s", shape="3", s=np.int64([5]))))
    np.testing.assert_array_equal(run({"x": np.float32([1, 3, np.inf])})[0], [1, 2, 3, np.inf, np.inf])
