"""The rules for activation functions."""

import numpy as np
import pytest

from tests.math_checks import SHAPES, in_double, node
from tests.oracle import floats
from tests.rule_checks import check_rule, rewritten


@pytest.mark.parametrize(
    ("rule", "call", "opsets"),
    [
        ("gelu_as_erf", "Gelu(x)", [20]),
        ("gelu_as_tanh", 'Gelu<approximate = "tanh">(x)', [20]),
        ("relu_as_max", "Relu(x)", [8, 21]),
        ("leaky_relu_as_relu", "LeakyRelu(x)", [8, 21]),
        ("leaky_relu_as_relu", "LeakyRelu<alpha = -3.0>(x)", [21]),
        ("thresholded_relu_as_where", "ThresholdedRelu<alpha = -1.0>(x)", [10, 22]),
        ("shrink_as_where", "Shrink<bias = 1.5, lambd = 1.0>(x)", [9, 21]),
        ("softsign_as_div", "Softsign(x)", [7, 22]),
        ("softplus_as_log", "Softplus(x)", [7, 22]),
        ("mish_as_tanh", "Mish(x)", [18, 22]),
        ("hard_sigmoid_as_clip", "HardSigmoid<alpha = 0.4, beta = 0.7>(x)", [7, 22]),
        ("hard_swish_as_clip", "HardSwish(x)", [14, 22]),
        ("swish_as_sigmoid", "Swish(x)", [24]),
        ("swish_as_sigmoid", "Swish<alpha = 1.7>(x)", [24]),
        ("tanh_as_sigmoid", "Tanh(x)", [9, 21]),
    ],
)
def test_activation(rule, call, opsets):
    for opset in opsets:
        for shape in SHAPES:
            check_rule(rule, node(call, shape, opset))


@pytest.mark.parametrize(
    ("call", "opset", "formula"),
    [
        ("Elu<alpha = 2.0>(x)", 8, lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        ("Selu<alpha = 2.0, gamma = 0.5>(x)", 22, lambda x: np.where(x > 0, x / 2, np.expm1(x))),
        ("Celu<alpha = 2.0>(x)", 12, lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
    ],
)
def test_elu_as_tanh(call, opset, formula):
    for shape in SHAPES:
        check_rule("elu_as_tanh", node(call, shape, opset), oracle=in_double(formula))
    check_rule("elu_as_tanh", node(call, opset=opset), [{"x": floats(4, 50)}])
    assert rewritten("elu_as_tanh", node("Celu<alpha = -1.0>(x)")) is None


@pytest.mark.parametrize("rule", ["sigmoid_as_exp", "sigmoid_as_tanh"])
@pytest.mark.parametrize(("shape", "opset"), [("4,50", 8), ("n,50", 21), ("0,3", 21)])
def test_sigmoid(rule, shape, opset):
    check_rule(rule, node("Sigmoid(x)", shape, opset))


def test_softplus_keeps_its_digits_far_below_zero():
    inputs = [{"x": floats(4, 50) + shift} for shift in (-10, -20, -60)]
    oracle = in_double(lambda x: np.logaddexp(x, 0))
    check_rule("softplus_as_log", node("Softplus(x)"), inputs, oracle=oracle)


@pytest.mark.parametrize("shape", ["4,50", "0,50"])
def test_prelu_as_where(shape):
    check_rule("prelu_as_where", node("PRelu(x, s)", shape, s=floats(50)))


def test_clip_as_max_and_min():
    rule, low, high = "clip_as_max_and_min", np.float32(-0.5), np.float32(1)
    for shape in SHAPES:
        check_rule(rule, node("Clip<min = 0.0>(x)", shape, 9))
        check_rule(rule, node("Clip(x, a, b)", shape, a=low, b=high))
    check_rule(rule, node("Clip(x, a, b)", a=high, b=low))
    check_rule(rule, node("Clip(x, a)", dtype="int32", a=np.int32(1)))
    # ONNX's function body leaves an infinity alone where a limit is left out. ONNX Runtime makes it finite.
    check_rule(rule, node("Clip(x, , b)", b=high), oracle=in_double(lambda x: np.minimum(x, 1)))
