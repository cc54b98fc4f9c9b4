"""The rules for pooling."""

import random

import numpy as np
import pytest

from tests.oracle import floats, parse, unsplit
from tests.rule_checks import check_rule, rewritten, trial_inputs


def pools(op, count, ranks=(1, 2, 3), dilations=(1, 2), outputs="y", extra=()):
    """Yield seeded models of one pooling node."""
    chance = random.Random(0)
    for _ in range(count):
        kernels = [chance.randint(1, 3) for _ in range(chance.choice(ranks))]
        attributes = [f"kernel_shape = {kernels}", f"strides = {[chance.randint(1, 2) for _ in kernels]}"]
        if chance.random() < 0.25:
            attributes.append(f'auto_pad = "{chance.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"')
        else:
            attributes.append(f"pads = {[chance.randrange(kernel) for kernel in kernels * 2]}")
            attributes.append(f"dilations = {[chance.choice(dilations) for _ in kernels]}")
            attributes.append(f"ceil_mode = {chance.randint(0, 1)}")
        attributes += [chance.choice(extra)] if extra else []
        shape = [
            chance.choice([2, 2, 0]) if outputs == "y" else 2,
            2,
            *(chance.randint(5, 7) for _ in kernels),
        ]
        yield parse(
            f"g (float{shape} x) => ({outputs}) {{ {outputs} = {op}<{', '.join(attributes)}>(x) }}", 22
        )


def without_nan(model):
    """ONNX does not say whether NaN wins a MaxPool, and ONNX Runtime's kernels start at the lowest float."""
    return [{"x": np.where(each["x"] > -1e38, each["x"], np.float32(-1e38))} for each in trial_inputs(model)]


def without_overflow(model, largest):
    """The rules scale before they add, so they give a number where ONNX Runtime's sum overflows."""
    inputs = [each["x"] for each in trial_inputs(model)]
    return [{"x": np.where(np.isfinite(x), np.clip(x, -largest, largest), x)} for x in inputs]


def test_max_pool():
    for model in pools("MaxPool", 20):
        check_rule("pool_as_slices", model, without_nan(model))
    fitting = [m for m in pools("MaxPool", 20, (1, 2), (1,)) if rewritten("max_pool_on_edge_pads", m)]
    assert len(fitting) > 12
    for model in fitting:
        check_rule("max_pool_on_edge_pads", model, without_nan(model))
    for model in pools(
        "MaxPool", 12, (1, 2), outputs="y, i", extra=["storage_order = 0", "storage_order = 1"]
    ):
        check_rule("max_pool_with_indices", model, without_nan(model))


@pytest.mark.parametrize(("rule", "ranks"), [("average_pool_as_conv", (1, 2)), ("pool_as_slices", (1, 2, 3))])
def test_average_pool(rule, ranks):
    for model in pools("AveragePool", 20, ranks, extra=["count_include_pad = 0", "count_include_pad = 1"]):
        check_rule(rule, model, without_overflow(model, 100))


def test_lp_pool():
    for model in pools("LpPool", 15, extra=["p = 1", "p = 2", "p = 3"]):
        check_rule("pool_as_slices", model, without_overflow(model, 1e6))
    model = parse("g (float[n,2,3,4] x) => (y) { y = GlobalLpPool<p = 3>(x) }", 9)
    check_rule("pool_as_slices", model, without_overflow(model, 1e6))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling_in_an_old_opset(op):
    model = parse(
        f"g (float[3,2,6] x) => (y) {{ y = {op}<kernel_shape = [3], strides = [2], pads = [1,2]>(x) }}", 7
    )
    for rule in ("pool_as_slices", "one_axis_as_two"):
        check_rule(rule, model, [{"x": floats(3, 2, 6)}])


@pytest.mark.parametrize("given", ["x, i", "x, i, s"])
def test_max_unpool_as_scatter(given):
    window = "<kernel_shape = [2,2], strides = [2,2]>"
    pool = parse(f"g (float[2,3,4,6] x) => (y, i) {{ y, i = MaxPool{window}(x) }}")
    _, indices = unsplit(pool, {"x": floats(2, 3, 4, 6)})
    text = f"g (float[2,3,2,3] x) => (y) {{ y = MaxUnpool{window}({given}) }}"
    check_rule("max_unpool_as_scatter", parse(text, i=indices, s=np.int64([2, 3, 5, 7])))
