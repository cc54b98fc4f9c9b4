"""The rules that do work on bools and on int64 in other types."""

import numpy as np
import pytest

from tests.oracle import parse
from tests.rule_checks import check_rule, rewritten

WEIGHTS = {
    "pair": np.array([1, 0]),
    "one": np.array([1]),
    "three": np.array([3]),
    "rows": np.array([[1, 0, 1], [0, 0, 1]]),
    "shape": np.array([2, 1, 3]),
    "pads": np.array([1, 0, 0, 2]),
}
MOVES = [
    "y = Gather<axis=1>(x, pair)",
    "y = GatherND(x, pair)",
    "y = GatherElements(x, rows)",
    "y = ScatterElements(x, rows, z)",
    "y = Expand(x, shape)",
    "y = Concat<axis=0>(x, z, x)",
    "y = Slice(x, one, three, one)",
    "y = Transpose(x)",
    "y = Pad(x, pads)",
    "y = Trilu<upper=0>(x)",
    "w, y = Split<axis=0, num_outputs=2>(x)",
]
LOGIC = ["y = Not(x)", *(f"y = {op}(x, z)" for op in ("And", "Or", "Xor", "Equal"))]


def on_bools(body):
    return parse(f"g (bool[2,3] x, bool[2,3] z) => (y) {{ {body} }}", **WEIGHTS)


@pytest.mark.parametrize("rule", ["bools_as_float32", "bools_as_int32"])
@pytest.mark.parametrize("body", [*MOVES, *LOGIC, "y = ReduceMax(x, one)", "y = ReduceMin(x, one)"])
def test_bools_as_numbers(rule, body):
    check_rule(rule, on_bools(body))


@pytest.mark.parametrize("rule", ["bools_as_float32", "bools_as_int32"])
def test_where_on_bools(rule):  # ONNX Runtime has no kernel for it.
    check_rule(rule, on_bools("y = Where(x, z, x)"), oracle=lambda given: [given["x"] & given["z"]])


def test_the_rules_for_bools_leave_numbers_alone():
    model = parse("g (bool[2] c, float[2] x) => (y) { y = Where(c, x, x) }")
    assert rewritten("bools_as_float32", model) is None


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("shape", ["n,7", "0"])
def test_cast_to_bool_as_comparison(dtype, shape):
    check_rule("cast_to_bool_as_comparison", parse(f"g ({dtype}[{shape}] x) => (y) {{ y = Cast<to=9>(x) }}"))
