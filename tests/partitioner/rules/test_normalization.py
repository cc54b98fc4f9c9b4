"""The rules for the normalisations."""

import numpy as np
import pytest

from tests.math_checks import in_double, node, ordinary, without_ends
from tests.oracle import floats
from tests.rule_checks import check_rule


def standardized(x, axes, epsilon=1e-5):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize(
    ("rule", "outputs"),
    [
        ("layer_norm_statistics_apart", "y, mean, inverse"),
        ("layer_norm_statistics_apart", "y, mean"),
        ("layer_norm_as_arithmetic", "y, mean, inverse"),
        ("layer_norm_as_arithmetic", "y"),
    ],
)
def test_layer_norm(rule, outputs):
    for call, shape, scale in (
        ("(x, s, b)", "n,3,5", [5]),
        ("<axis = 1, epsilon = 0.1>(x, s)", "9,3,5", [3, 5]),
        ("(x, s, b)", "0,5", [5]),
    ):
        weights = {"s": floats(*scale), "b": floats(*scale, seed=1)}
        model = node(f"LayerNormalization{call}", shape, 18, outputs=outputs, **weights)
        check_rule(rule, model, ordinary(model))


def test_layer_norm_as_arithmetic_at_special_values():
    model = node("LayerNormalization(x, s)", "40,4", 17, s=floats(4))
    oracle = in_double(lambda x: standardized(x, 1) * floats(4))
    check_rule("layer_norm_as_arithmetic", model, without_ends(model), oracle=oracle)


@pytest.mark.parametrize(
    "call", ["LayerNormalization<axis = 1>(x, s, s)", "RMSNormalization<axis = -2>(x, s)"]
)
@pytest.mark.parametrize(("shape", "scale"), [("9,2,3", [2, 3]), ("9,2,3", [3]), ("0,2,3", [2, 3])])
def test_norm_over_last_axis(call, shape, scale):
    model = node(call, shape, 23, s=floats(*scale))
    check_rule("norm_over_last_axis", model, without_ends(model))


@pytest.mark.parametrize(("axis", "shape"), [(-1, "n,4"), (1, "30,2,4"), (1, "0,4")])
def test_rms_norm_as_arithmetic(axis, shape):
    model = node(f"RMSNormalization<axis = {axis}>(x, s)", shape, 23, s=floats(4))
    check_rule("rms_norm_as_arithmetic", model, without_ends(model))


@pytest.mark.parametrize("size", [1e-3, 1, 3000])
def test_squares_do_not_leave_the_range_of_half_precision(size):
    model = node("RMSNormalization<epsilon = 1e-12>(x, s)", "3,64", 23, "float16", s=np.ones(64, np.float16))
    inputs = [{"x": np.float16(floats(3, 64) * size)}]
    oracle = in_double(lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-12))
    check_rule("rms_norm_as_arithmetic", model, inputs, rounding=2e-3, oracle=oracle)


@pytest.mark.parametrize(("opset", "weights"), [(18, 2), (21, 6)])
@pytest.mark.parametrize("shape", ["n,6,2,3", "4,6", "0,6,2"])
def test_group_norm_as_instance_norm(shape, opset, weights):
    scale, bias = floats(weights), floats(weights, seed=1)

    def formula(x):
        y = standardized(x.reshape(len(x), 2, np.prod(x.shape[1:]) // 2), 2).reshape(x.shape)
        by_channel = [each.repeat(6 // weights).reshape(6, *[1] * (x.ndim - 2)) for each in (scale, bias)]
        return y * by_channel[0] + by_channel[1]

    model = node("GroupNormalization<num_groups = 2>(x, s, b)", shape, opset, s=scale, b=bias)
    check_rule("group_norm_as_instance_norm", model, without_ends(model), oracle=in_double(formula))


@pytest.mark.parametrize(("shape", "opset"), [("9,3,5", 7), ("n,3,n,4", 22), ("0,3,4", 21)])
def test_instance_norm_as_arithmetic(shape, opset):
    model = node("InstanceNormalization(x, s, b)", shape, opset, s=floats(3), b=floats(3, seed=1))
    check_rule("instance_norm_as_arithmetic", model, without_ends(model))


@pytest.mark.parametrize(("shape", "opset"), [("9,3", 7), ("n,3,n,4", 15), ("0,3,4", 9)])
def test_batch_norm_as_arithmetic(shape, opset):
    weights = {name: np.abs(floats(3, seed=at)) for at, name in enumerate("sbmv")}
    model = node("BatchNormalization<epsilon = 0.1>(x, s, b, m, v)", shape, opset, **weights)
    check_rule("batch_norm_as_arithmetic", model, without_ends(model))


@pytest.mark.parametrize("shape", ["9,3", "n,3,n,4"])
def test_batch_norm_as_arithmetic_in_training(shape):
    weights = {name: np.abs(floats(3, seed=at)) for at, name in enumerate("sbmv")}
    call = "BatchNormalization<training_mode = 1, momentum = 0.7>(x, s, b, m, v)"
    model = node(call, shape, outputs="y, p, q", **weights)
    check_rule("batch_norm_as_arithmetic", model, ordinary(model))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("axis", "shape", "opset"), [(-1, "60,2", 11), (0, "n,5,4", 22), (1, "0,3", 21)])
def test_lp_norm_as_arithmetic(p, axis, shape, opset):
    model = node(f"LpNormalization<p = {p}, axis = {axis}>(x)", shape, opset)
    # Whether the smallest numbers count as 0 depends on where they underflow.
    inputs = [{"x": np.where(np.abs(each["x"]) < 1e-30, 0, each["x"])} for each in without_ends(model)]
    check_rule("lp_norm_as_arithmetic", model, inputs)


@pytest.mark.parametrize(
    ("size", "shape", "opset"), [(3, "n,6,2,2", 7), (4, "2,6,3,2", 13), (5, "0,2,1,1", 21)]
)
def test_lrn_as_slices(size, shape, opset):
    """ONNX Runtime lacks even sizes, and its running sum spreads an infinity beyond the window."""

    def formula(x):
        windows = [x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(x.shape[1])]
        return x / (2 + 0.5 / size * np.stack([(each**2).sum(1) for each in windows], 1)) ** 0.75

    model = node(f"LRN<size = {size}, alpha = 0.5, bias = 2.0>(x)", shape, opset)
    check_rule("lrn_as_slices", model, without_ends(model), oracle=in_double(formula))
