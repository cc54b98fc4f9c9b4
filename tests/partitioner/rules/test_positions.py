"""The rules for CumSum, Trilu, OneHot and Det."""

import numpy as np
import pytest

from tests.math_checks import node, ordinary, without_ends
from tests.oracle import parse
from tests.rule_checks import check_rule, rewritten


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("axis", "shape"), [(0, "8,n"), (-1, "6,11"), (1, "0,3"), (0, "1")])
def test_cumsum(exclusive, reverse, axis, shape):
    model = node(f"CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, a)", shape, 14, a=np.int32(axis))
    check_rule("cumsum_as_shifts", model, without_ends(model))
    if exclusive or reverse:
        check_rule("cumsum_forwards", model, without_ends(model))


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu_as_where(upper):
    for k, shape, dtype in (
        (1, "n,4,5", "float"),
        (-2, "5,3", "int64"),
        (9, "0,3", "float"),
        (0, "3,3", "bool"),
    ):
        check_rule("trilu_as_where", node(f"Trilu<upper = {upper}>(x, k)", shape, 14, dtype, k=np.int64(k)))
    check_rule("trilu_as_where", node(f"Trilu<upper = {upper}>(x)"))
    assert rewritten("trilu_as_where", node("Trilu(x)", "5000,5000")) is None


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_as_equal(axis):
    weights = {"d": np.int64(5), "v": np.float32([-np.inf, 3])}
    for shape in ("6,n", "0,3"):
        check_rule("one_hot_as_equal", node(f"OneHot<axis = {axis}>(x, d, v)", shape, 11, "int64", **weights))


def test_one_hot_as_equal_with_float_indices_and_values_set_at_run_time():
    model = parse("g (float[4] x, float[2] v) => (y) { y = OneHot(x, d, v) }", 9, d=np.float32(3))
    check_rule("one_hot_as_equal", model, [{"x": np.float32([0, 2, 1, 7]), "v": np.float32([4, 5])}])


@pytest.mark.parametrize("shape", ["1,1", "2,2", "n,3,3", "2,5,4,4", "0,2,2"])
def test_det_as_products(shape):
    """With infinities, a determinant depends on the method, which ONNX leaves open."""
    model = node("Det(x)", shape)
    check_rule("det_as_products", model, ordinary(model))
    assert rewritten("det_as_products", node("Det(x)", "5,5")) is None
