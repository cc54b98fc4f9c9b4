"""The rules for the trigonometric and hyperbolic functions."""

import numpy as np
import pytest

from tests.math_checks import SHAPES, node
from tests.rule_checks import check_rule

RULES = {
    "Tan": "tan_as_sin_and_cos",
    "Asin": "asin_as_atan",
    "Acos": "acos_as_atan",
    "Sinh": "cosh_as_exp",
    "Cosh": "cosh_as_exp",
    "Asinh": "asinh_as_log",
    "Acosh": "acosh_as_log",
    "Atanh": "atanh_as_log",
}


@pytest.mark.parametrize("op", RULES)
def test_function(op):
    check_rule(RULES[op], node(f"{op}(x)", opset=9))
    for shape in SHAPES:
        check_rule(RULES[op], node(f"{op}(x)", shape, 22))


@pytest.mark.parametrize("op", RULES)
def test_no_digits_are_lost_near_zero_near_one_or_before_overflow(op):
    steps = np.geomspace(1e-7, 1, 15)
    points = np.float32([*steps, *(1 - steps), *(1 + steps), 89.3, 3e4, 1e25])
    check_rule(RULES[op], node(f"{op}(x)", "2"), [{"x": np.float32([x, -x])} for x in points])
