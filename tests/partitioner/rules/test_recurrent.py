"""The rules for LSTM, GRU, RNN and ReverseSequence."""

import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.oracle import floats, parse
from tests.rule_checks import check_rule, rewritten, trial_inputs

RULE = "recurrence_as_steps"
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrence(op, attributes, operands, count=1, shape="4,n,2", opset=21, states=None):
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    node = f"{outputs} = {op}<hidden_size = 5, {attributes}>(x, w, r{operands})"
    width, states = 5 * GATES[op], states or (count, 3, 5)
    sizes = {"w": (count, width, 2), "r": (count, width, 5), "b": (count, 2 * width), "p": (count, 15)}
    sizes |= {"h0": states, "c0": states}
    weights = {name: floats(*size, seed=seed) / 2 for seed, (name, size) in enumerate(sizes.items())}
    return parse(
        f"g (float[{shape}] x) => ({outputs}) {{ {node} }}", opset, **weights, ends=np.int32([2, 4, 0])
    )


def ordinary(model):
    """ONNX Runtime's kernels clamp what they activate, so ONNX's reference judges NaN and infinities."""
    return list(trial_inputs(model))[:3]


@pytest.mark.parametrize("op", GATES)
def test_random_forms(op):
    chance = random.Random(op)
    for _ in range(10):
        direction = chance.choice(["forward", "reverse", "bidirectional"])
        attributes = [f'direction = "{direction}"', *chance.choice([[], ["clip = 0.8"]])]
        flag = {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op)
        attributes += [f"{flag} = {chance.randint(0, 1)}"] if flag else []
        optional = ["b", "ends", "h0", "c0", "p"][: 5 if op == "LSTM" else 3]
        operands = "".join(f", {chance.choice([name, name, ''])}" for name in optional).rstrip(", ")
        count, opset = 1 + (direction == "bidirectional"), chance.choice([9, 14, 22])
        model = recurrence(op, ", ".join(attributes), operands, count, opset=opset)
        check_rule(RULE, model, ordinary(model), rounding=1e-4)


@pytest.mark.parametrize(
    ("op", "names", "alphas", "betas"),
    [
        ("LSTM", '"HardSigmoid", "ScaledTanh", "Softsign"', [0.3, 0.9], [0.4, 1.2]),
        ("GRU", '"Sigmoid", "LeakyRelu"', [0.1], [0.0]),
        ("RNN", '"Affine"', [0.5], [0.1]),
        ("RNN", '"Elu"', [0.7], [0.0]),
    ],
)
def test_activations(op, names, alphas, betas):
    model = recurrence(
        op, f"activations = [{names}], activation_alpha = {alphas}, activation_beta = {betas}", ", b"
    )
    check_rule(RULE, model, ordinary(model), rounding=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("shape", ["3,4,2", "0,4,2"])
def test_batch_first_and_special_values(op, shape):
    model = recurrence(op, "layout = 1", ", b", shape=shape)
    inputs = [
        {"x": np.where(np.isfinite(x := each["x"]), np.clip(x, -9, 9), x)} for each in trial_inputs(model)
    ]
    check_rule(RULE, model, inputs, 1e-4, lambda given: ReferenceEvaluator(model).run(None, given))


def test_a_long_or_open_sequence_is_not_unrolled():
    for shape in ("500,1,2", "n,1,2"):
        assert rewritten(RULE, recurrence("RNN", "layout = 0", "", shape=shape)) is None


@pytest.mark.parametrize(("time", "shape"), [(0, "5,3"), (1, "3,5,2"), (0, "5,3,0")])
def test_reverse_sequence_as_gather(time, shape):
    node = f"y = ReverseSequence<time_axis = {time}, batch_axis = {1 - time}>(x, n)"
    model = parse(f"g (float[{shape}] x, int64[3] n) => (y) {{ {node} }}", 14 if shape.endswith("0") else 10)
    random = np.random.default_rng(0)
    inputs = [{**each, "n": random.integers(1, 6, 3)} for each in trial_inputs(model)]
    check_rule("reverse_sequence_as_gather", model, inputs)
