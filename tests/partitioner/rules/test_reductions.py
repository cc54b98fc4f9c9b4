"""The rules for reductions, global pools, ArgMax and ArgMin."""

import numpy as np
import pytest

from tests.math_checks import in_double, node, ordinary, without_ends, without_nan
from tests.rule_checks import check_rule, rewritten


def forms(op, dtype="float"):
    """Yield models that give the axes in each way that an opset has."""
    yield node(f"{op}<axes = [1]>(x)", "20,7", 9 if dtype == "float" else 12, dtype)
    yield node(f"{op}<keepdims = 0>(x)", "2,3", 12, dtype)
    yield node(f"{op}<keepdims = 0>(x, a)", "3,9,2", 18, dtype, a=np.int64([-1, 0]))
    yield node(f"{op}<noop_with_empty_axes = 1>(x)", "5,4", 21, dtype)
    yield node(f"{op}(x, a)", "0,3", 21, dtype, a=np.int64([1]))


@pytest.mark.parametrize(
    ("rule", "op"),
    [
        ("reduction_as_sum", "ReduceL1"),
        ("reduction_as_sum", "ReduceSumSquare"),
        ("reduction_as_sum", "ReduceLogSum"),
        ("reduce_l2_as_sum", "ReduceL2"),
        ("mean_as_sum", "ReduceMean"),
        ("sum_as_mean", "ReduceSum"),
        ("sum_as_matmul", "ReduceSum"),
        ("reduction_by_halves", "ReduceSum"),
        ("reduction_by_halves", "ReduceProd"),
    ],
)
def test_sums_and_products(rule, op):
    for model in forms(op):
        check_rule(rule, model, without_ends(model))


@pytest.mark.parametrize("rule", ["reduction_mirrored", "reduction_by_halves"])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_extremes(rule, op, dtype):
    for model in forms(op, dtype):
        check_rule(rule, model, without_nan(model))


def test_log_sum_exp_as_sum():
    for model in forms("ReduceLogSumExp"):
        check_rule("log_sum_exp_as_sum", model, ordinary(model), rounding=1e-4)
    oracle = in_double(lambda x: np.logaddexp.reduce(x, 1, keepdims=True))
    check_rule("log_sum_exp_as_sum", node("ReduceLogSumExp<axes = [1]>(x)", "90,2", 13), oracle=oracle)


@pytest.mark.parametrize(
    ("rule", "op"),
    [
        ("reduction_as_sum", "ReduceL1"),
        ("reduction_as_sum", "ReduceLogSum"),
        ("reduce_l2_as_sum", "ReduceL2"),
        ("log_sum_exp_as_sum", "ReduceLogSumExp"),
        ("reduction_mirrored", "ReduceMax"),
    ],
)
def test_an_empty_axis_is_reduced_to_the_neutral_element(rule, op):
    check_rule(rule, node(f"{op}(x, a)", "2,0", a=np.int64([1])))


def test_a_product_over_an_open_or_empty_axis_is_left_alone():
    for shape in ("2,n", "2,0"):
        assert rewritten("reduction_by_halves", node("ReduceProd(x)", shape)) is None


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "GlobalLpPool<p = 1>"])
def test_global_pool_as_reduction(op):
    for shape, opset in (("5,6,3", 7), ("n,2,n,4", 21), ("0,2,3", 21)):
        model = node(f"{op}(x)", shape, opset)
        check_rule("global_pool_as_reduction", model, (without_nan if "Max" in op else without_ends)(model))


@pytest.mark.parametrize(("rule", "last"), [("last_index_as_first", 1), ("arg_max_mirrored", 0)])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_max(op, rule, last):
    for axis, keep, shape, dtype in (
        (0, 1, "5,n", "float"),
        (-1, 0, "30,9", "int32"),
        (1, 0, "0,3", "float"),
    ):
        call = f"{op}<axis = {axis}, keepdims = {keep}, select_last_index = {last}>(x)"
        model = node(call, shape, 13, dtype)
        check_rule(rule, model, without_nan(model))
