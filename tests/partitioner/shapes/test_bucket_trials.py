"""The runs that check buckets must show mixing wherever it hides, and find out which axes agree."""

import warnings

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from partitioner import OptionError, partition
from partitioner.verify.error import relative_error
from tests.oracle import floats, layout, parse, unsplit
from tests.shape_models import NPU, OV_NPU, in_format

DEVICES = [NPU, "ORT:CPU"]


def assert_right_on_the_npu(compiled, model, inputs):
    with warnings.catch_warnings(action="error"):
        assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= 1e-5
    assert layout(compiled.plan) == ["NPU"]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("kind", "decision"),
    [("int64", "y = ArgMax<axis = 1>(lifted)"), ("bool", "y = Greater(lifted, far)")],
)
def test_mixing_is_found_behind_a_decision_that_generated_inputs_do_not_change(kind, decision, native):
    model = parse(
        f"""g (float[batch, 2, width] x) => ({kind}[?, ?, 1] y) <float far = {{99}}> {{
            pool = GlobalAveragePool(x) scores = Mul(pool, pool) lifted = Add(scores, bias)
            {decision}
        }}""",
        bias=np.float32([[5], [0]]),
    )
    with pytest.raises(OptionError, match=r"first mixes padding.*changes the scores"):
        partition(*in_format(model, native), buckets={"x:2": [8]})
    compiled = partition(*in_format(model, native), buckets={"x:0": [4]}).compile()
    assert_right_on_the_npu(compiled, model, {"x": 9 * floats(3, 2, 5)})


def test_scores_whose_real_numbers_only_move_are_not_taken_for_mixed():
    model = parse(
        """g (float[2, length] x) => (bool[2, length] y) <int64[1] flat = {-1}, float zero = {0}> {
            row = Reshape(x, flat) above = Greater(row, zero) shape = Shape(x) y = Reshape(above, shape)
        }"""
    )
    compiled = partition(model, DEVICES, buckets={"length": [8]}).compile()
    assert_right_on_the_npu(compiled, model, {"x": floats(2, 5)})


def test_a_sample_with_a_batch_of_one_does_not_hide_that_batches_are_interleaved():
    model = parse("g (float[batch, n] x) => (float[?] y) <int64[1] flat = {-1}> { y = Reshape(x, flat) }")
    with pytest.raises(OptionError, match="node 'y'"):
        partition(model, DEVICES, buckets={"n": [8]}, samples=[{"x": floats(1, 5)}])


def test_an_output_whose_axes_move_for_a_batch_of_one_is_not_cut_on_the_wrong_axis():
    model = parse("g (float[batch, n, 8] x) => (float[] y) { y = Squeeze(x) }")
    with pytest.raises(OptionError, match="node 'y'"):
        partition(model, DEVICES, buckets={"n": [1, 8]})


def test_an_output_that_only_a_middle_bucket_changes_is_cut():
    model = parse(
        """g (float[1, n] x) => (float[1, ?] y) <int64[1] a = {10}, int64[1] b = {14}, int64[1] axis = {1}> {
            y = Slice(x, a, b, axis)
        }"""
    )
    compiled = partition(model, DEVICES, buckets={"n": [8, 16, 32]}).compile()
    for size in (11, 12, 15, 20):
        assert_right_on_the_npu(compiled, model, {"x": floats(1, size)})


def test_an_input_that_states_the_length_is_tried_with_the_whole_length():
    """The Conv reads one position beyond the last, which a length of 1 would hide."""
    model = parse(
        """g (float[1, 1, n] x, int64[1] lengths) => (float[1, 1, ?] y)
        <int64 zero = {0}, int64 one = {1}, int64 last = {2}, float shift = {1}> {
            a = Add(x, shift) near = Conv<pads = [0, 1]>(a, w)
            sizes = Shape(near) n = Gather(sizes, last) places = Range(zero, n, one)
            inside = Less(places, lengths) seen = Cast<to = 1>(inside) y = Mul(near, seen)
        }""",
        w=floats(1, 1, 3),
    )
    with pytest.raises(OptionError, match="node 'near'"):
        partition(model, DEVICES, buckets={"n": [16]})


def test_both_branches_of_a_flag_are_tried():
    model = parse(
        """g (float[1, n] x, bool flag) => (float[1, n] y) {
            y = If(flag) <then_branch = a () => (float[1, n] p) { p = Tanh(x) },
                          else_branch = b () => (float[1, n] q) { q = Softmax(x) }>
        }"""
    )
    with pytest.raises(OptionError, match=r"node 'y' \(If\)"):
        partition(model, DEVICES, buckets={"n": [8]})


RECURRENT = """g (float[n, 1, 2] x, float[1, 1, 9] h) => (float[1, 1, 9] y) {
    all, y = RNN<hidden_size = 9>(x, w, r, "", "", h)
}"""


@pytest.mark.parametrize("source", ["default", "sample"])
def test_a_state_of_zeros_does_not_hide_that_padding_on_the_left_changes_a_later_one(source):
    zeros = {"h": np.zeros((1, 1, 9), np.float32)}
    weights = {"w": floats(1, 9, 2), "r": floats(1, 9, 9) / 3, **(zeros if source == "default" else {})}
    samples = [{"x": floats(3, 1, 2), **zeros}] if source == "sample" else None
    with pytest.raises(OptionError, match=r"\(RNN\) first mixes"):
        partition(parse(RECURRENT, **weights), DEVICES, buckets={"n": [8]}, samples=samples)


def test_a_variable_is_tried_with_other_values_than_its_first():
    x = ops.parameter([1, -1], np.float32, name="x")
    before = ops.read_value(ops.constant(np.zeros((1, 1), np.float32)), "total")
    total = ops.reduce_sum(ops.add(x, before), ops.constant([1]), keep_dims=True)
    model = ov.Model([ops.result(total)], [ops.assign(total, "total")], [x], "running")
    with pytest.raises(OptionError, match=r"\(ReduceSum\) first mixes"):
        partition(model, [OV_NPU, "OV:CPU"], buckets={"x:1": [8]})


def test_a_default_with_an_open_shape_is_padded_like_any_input():
    model = parse("g (float[n] x, float[n] shift) => (float[n] y) { y = Add(x, shift) }", shift=floats(3))
    compiled = partition(model, DEVICES, buckets={"n": [8]}).compile()
    for inputs in ({"x": floats(3)}, {"x": floats(5), "shift": floats(5, seed=1)}):
        assert_right_on_the_npu(compiled, model, inputs)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("penalty", "value"), [("h = Sub(one, mask) p = Mul(h, far)", 0), ("p = Identity(mask)", -1e4)]
)
def test_a_mask_of_floats_hides_the_padding_of_an_input_of_another_rank(penalty, value, native):
    model = parse(
        f"""g (float[?, ?, 4] x, float[?, ?] mask) => (float[?, ?, 4] y)
        <float one = {{1}}, float far = {{-1e4}}, int64[1] axis = {{1}}> {{
            keys = Transpose<perm = [0, 2, 1]>(x) scores = MatMul(x, keys) {penalty}
            row = Unsqueeze(p, axis) masked = Add(scores, row)
            weights = Softmax(masked) y = MatMul(weights, x)
        }}"""
    )
    compiled = partition(
        *in_format(model, native), buckets={"x:1": [8]}, pad_values={"mask": value}
    ).compile()
    mask = np.full((2, 5), value == 0, np.float32)
    assert_right_on_the_npu(compiled, model, {"x": floats(2, 5, 4), "mask": mask})


def test_a_batch_is_found_on_another_axis_of_a_state():
    model = parse("g (float[?, 4] x, float[2, ?, 4] state) => (float[2, ?, 4] y) { y = Add(x, state) }")
    compiled = partition(model, DEVICES, buckets={"x:0": [4]}).compile()
    assert_right_on_the_npu(compiled, model, {"x": floats(3, 4), "state": floats(2, 3, 4)})


def test_inputs_that_look_alike_are_tied_only_where_the_model_needs_it():
    model = parse(
        """g (float[?, ?] a, float[?, ?] b, float[?, ?] c, float[?, ?] d) => (float[?, ?, ?] y)
        <int64[1] one = {1}, int64[1] two = {2}> {
            source = Mul(a, b) target = Mul(c, d)
            row = Unsqueeze(source, one) column = Unsqueeze(target, two) y = Add(row, column)
        }"""
    )
    compiled = partition(model, DEVICES, buckets={"a:1": [8], "c:1": [4]}).compile()
    inputs = {"a": floats(2, 6), "b": floats(2, 6), "c": floats(2, 3), "d": floats(2, 3)}
    assert_right_on_the_npu(compiled, model, inputs)
    assert compiled.plan.types["y"].shape == (2, 4, 8)


def test_a_dimension_that_the_exporter_gave_two_names_is_padded_as_one():
    model = parse(
        """g (float[s1, s2] a, float[s1, s2] b, float[s3, s4] c, float[s3, s4] d) => (float[s1, s2] y) {
            y = Sum(a, b, c, d)
        }"""
    )
    compiled = partition(model, DEVICES, buckets={"s4": [8]}).compile()
    assert_right_on_the_npu(compiled, model, {name: floats(2, 5) for name in "abcd"})


def test_a_model_that_needs_long_inputs_is_checked_without_samples():
    model = parse(
        "g (float[batch, 1, n] x) => (float[batch, 1, ?] y) { y = Conv(x, w) }", w=floats(1, 1, 400)
    )
    compiled = partition(model, DEVICES, buckets={"batch": [4]}).compile()
    assert_right_on_the_npu(compiled, model, {"x": floats(3, 1, 450)})
