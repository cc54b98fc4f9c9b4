"""The rules for Pad, CenterCropPad and Tile."""

import numpy as np
import pytest

from tests.oracle import CPUS, check, floats, layout, parse
from tests.rule_checks import check_rule, rewritten, trial_inputs

MODES = ["constant", "reflect", "edge", "wrap"]
PADS = [[0, 2, 1, 0, 1, 2], [1, -1, 0, 0, 2, -2], [0, -1, 1, 0, -1, 0]]


def pad(mode, pads, shape="2,5,4", opset=21, kind="float"):
    text = f'g ({kind}[{shape}] x) => (y) {{ y = Pad<mode = "{mode}">(x, p, v) }}'
    return parse(text, opset, p=np.int64(pads), v=np.array(7, "float32" if kind == "float" else kind))


@pytest.mark.parametrize("mode", MODES)
def test_constant_pads(mode):
    for pads in PADS:
        check_rule("pad_as_concat", pad(mode, pads))
        if min(pads) < 0:
            check_rule("pad_in_plain_form", pad(mode, pads, kind="int32"))
        if mode != "constant":
            check_rule("pad_as_gather", pad(mode, pads, "n,5,4"))
    for rule in ("pad_in_plain_form", "pad_as_concat"):
        text = f'g (float[n,5,4] x) => (y) {{ y = Pad<mode = "{mode}">(x, p, , a) }}'
        check_rule(rule, parse(text, p=np.int64([1, 2, 3, 0]), a=np.int64([-1, 1])))


def test_pads_that_are_attributes_or_long_or_on_nothing():
    for opset, mode in ((8, "constant"), (7, "reflect"), (10, "edge")):
        text = f'g (float[3,4] x) => (y) {{ y = Pad<mode = "{mode}", pads = [1,-1,0,2], value = 2.0>(x) }}'
        check_rule("pad_as_concat", parse(text, opset))
        check_rule("pad_in_plain_form", parse(text, opset))
    for rule in ("pad_as_concat", "pad_as_gather"):
        check_rule(rule, pad("wrap", [5, 0, 9, 0, 1, 0]))
    check_rule("pad_as_concat", pad("constant", PADS[0], "2,0,4"))
    too_long = pad("constant", [0, -6, 0, 0, 2, 0])
    assert rewritten("pad_in_plain_form", too_long) is None
    check_rule("pad_as_gather", too_long)


@pytest.mark.parametrize(("mode", "opset"), [("constant", 11), ("edge", 11), *((m, 21) for m in MODES)])
def test_run_time_pads(mode, opset):
    model = parse(f'g (float[n,m] x, int64[4] p) => (y) {{ y = Pad<mode = "{mode}">(x, p) }}', opset)
    random = np.random.default_rng(0)
    inputs = [{**given, "p": random.integers(-2, 4, 4)} for given in trial_inputs(model, open_size=7)]
    if mode == "constant":
        inputs.append({"x": floats(0, 3), "p": np.int64([1, 0, 2, -1])})
        inputs.append({"x": floats(2, 3), "p": np.int64([0, -1, 0, -2])})
    check_rule("pad_as_gather", model, inputs)
    check(model, inputs[0], CPUS)


def test_pads_in_the_form_that_torch_exports_stay_on_openvino():
    model = parse(
        """g (float[n,m] x) => (y) {
            shape = Shape<start = 1>(x)
            amount = Sub(shape, four)
            listed = Concat<axis = 0>(one, amount, zeros)
            pairs = Reshape(listed, square)
            mirrored = Slice(pairs, last, first, axis, last)
            ordered = Transpose(mirrored)
            pads = Reshape(ordered, last)
            a = Relu(x)
            b = Pad(a, pads)
            y = Sigmoid(b)
        }""",
        **{"four": [4], "one": [1], "zeros": [0, 0], "square": [2, 2], "last": [-1], "first": [-9]},
        axis=[0],
    )
    check_rule("pad_as_gather", model)
    assert [node.op_type for node in rewritten("pad_as_gather", model).graph.node].count("Range") == 1
    for length in (3, 6):
        assert layout(check(model, {"x": floats(2, length)}, CPUS)) == ["OV:CPU"]


@pytest.mark.parametrize(("shape", "axes"), [([2, 7, 6], ""), ([9, 1], "<axes = [-1,1]>"), ([5, 0, 3], "")])
def test_center_crop_pad_as_pad(shape, axes):
    model = parse(f"g (float[5,4,3] x) => (y) {{ y = CenterCropPad{axes}(x, s) }}", s=np.int64(shape))
    check_rule("center_crop_pad_as_pad", model)


@pytest.mark.parametrize("shape", ["n,2", "0,4"])
def test_tile_as_gather(shape):
    model = parse(f"g (float[{shape}] x, int64[2] r) => (y) {{ y = Tile(x, r) }}", 11)
    random = np.random.default_rng(0)
    check_rule(
        "tile_as_gather", model, [{**each, "r": random.integers(0, 4, 2)} for each in trial_inputs(model)]
    )


def test_run_time_repeats_stay_on_openvino():
    model = parse("g (float[n,3] x, int64[2] r) => (y) { a = Relu(x) b = Tile(a, r) y = Neg(b) }")
    for repeats in ([3, 2], [0, 1]):
        assert layout(check(model, {"x": floats(2, 3), "r": np.int64(repeats)}, CPUS)) == ["OV:CPU"]
