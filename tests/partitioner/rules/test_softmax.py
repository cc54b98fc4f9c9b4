"""The rules for Softmax, LogSoftmax and Hardmax."""

import numpy as np
import pytest

from tests.math_checks import in_double, node, ordinary, without_nan
from tests.rule_checks import check_rule


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_as_exp(op, opset):
    for attributes, shape in (("", "2,3,4"), ("<axis = 0>", "n,5"), ("<axis = 1>", "2,3,4"), ("", "0,3")):
        model = node(f"{op}{attributes}(x)", shape, opset)
        check_rule("softmax_as_exp", model, ordinary(model))


def test_softmax_as_exp_at_special_values():
    """ONNX Runtime's own Exp turns NaN into a number here, so ONNX's formula is the oracle."""
    oracle = in_double(lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True))
    check_rule("softmax_as_exp", node("Softmax(x)", "60,3"), oracle=oracle)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(("axis", "shape"), [(0, "3,4,5"), (1, "3,4,5"), (-1, "n,5"), (1, "0,3")])
@pytest.mark.parametrize("rule", ["hardmax_as_arg_max", "hardmax_as_max"])
def test_hardmax(rule, axis, shape, opset):
    model = node(f"Hardmax<axis = {axis}>(x)", shape, opset)
    check_rule(rule, model, without_nan(model))
