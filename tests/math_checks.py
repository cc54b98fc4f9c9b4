"""Models of one node, and oracles in double precision, for the tests of the rules for arithmetic."""

import numpy as np

from tests.oracle import parse
from tests.rule_checks import trial_inputs

SHAPES = ("4,50", "0,3", "n")


def node(call, shape="4,50", opset=21, dtype="float", outputs="y", **weights):
    """A model whose one node is `call`, and whose one input is `x`."""
    port = f"{dtype}[{shape}]" if shape else dtype
    return parse(f"g ({port} x) => ({outputs}) {{ {outputs} = {call} }}", opset, **weights)


def in_double(formula):
    """An oracle for where ONNX Runtime's own float32 formula cancels or overflows, or where it has none."""

    def oracle(inputs):
        with np.errstate(all="ignore"):
            results = formula(*(each.astype(np.float64) for each in inputs.values()))
            results = results if isinstance(results, list) else [results]
            return [np.asarray(each).astype(inputs["x"].dtype) for each in results]

    return oracle


def without_ends(model):
    """Trial inputs without the largest numbers, whose sums overflow or not by the order of adding."""
    for inputs in trial_inputs(model):
        yield {name: np.where(np.isfinite(x) & (np.abs(x) > 1e30), 7, x) for name, x in inputs.items()}


def without_nan(model):
    """Trial inputs without NaN, for which ONNX defines no maximum."""
    for inputs in trial_inputs(model):
        yield {name: np.where(x != x, 2, x) for name, x in inputs.items()}


def ordinary(model):
    """The trial inputs that hold no special values."""
    return list(trial_inputs(model))[:3]
