"""The rules for Erf, and for the order of operands."""

import numpy as np
import pytest

from tests.oracle import floats, parse
from tests.rule_checks import check_rule, rewritten


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize("shape", ["4,50", "0,3"])
def test_erf_as_tanh(opset, shape):
    check_rule("erf_as_tanh", parse(f"g (float[{shape}] x) => (y) {{ y = Erf(x) }}", opset))


def test_the_bound_of_erf_as_tanh_holds_at_every_size_of_input():
    model = parse("g (float[n] x) => (y) { y = Erf(x) }")
    sweeps = [{"x": np.linspace(-end, end, 2001, dtype=np.float32)} for end in np.geomspace(1e-6, 1e3, 40)]
    check_rule("erf_as_tanh", model, sweeps, rounding=1e-6)


@pytest.mark.parametrize("op", ["Add", "Mul", "Max", "Min", "Equal"])
@pytest.mark.parametrize("rows", [9, 0])
def test_constant_operand_last(op, rows):
    text = f"g (float[{rows},4] x) => (y) {{ y = {op}(%s) }}"
    check_rule("constant_operand_last", parse(text % "w, x", w=floats(4)))
    assert rewritten("constant_operand_last", parse(text % "x, w", w=floats(4))) is None
