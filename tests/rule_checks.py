"""Checks one built-in rule against the node that it replaces, both run by ONNX Runtime on the CPU."""

import numpy as np
import onnx
import onnxruntime as ort

from partitioner.driver import read_model
from partitioner.model.onnx.rules.library import all_rules
from partitioner.model.onnx.types import dtype_code


def rewritten(rule, model):
    """The model with the rule applied to each node that it fits, or None if it fits none."""
    read = read_model(model, {}, {})
    chosen = [offer for node in read.graph.placed for offer in read.offers(node) if offer.built_in == rule]
    after = read.apply(chosen)
    assert not after.provenance.declined
    return after.proto if chosen else None


def runner(model):
    """A function from inputs to outputs, with no optimiser that could fuse the parts again."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def trial_inputs(model, seed=0, open_size=3):
    """Yield seeded inputs: plain ones at three scales, then ones with infinities, NaN and a type's ends."""
    random = np.random.default_rng(seed)
    types = read_model(model, {}, {}).graph
    ports = {types.value_names[value]: types.types[value] for value in types.inputs}
    for scale, special in ((1, 0), (1e-3, 0), (30, 0), (1, 0.1), (1, 0.5), (1, 1)):
        yield {name: _array(known, random, scale, special, open_size) for name, known in ports.items()}


def _array(known, random, scale, special, open_size):
    shape = [size if isinstance(size, int) else open_size for size in known.shape]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(dtype_code(known.dtype))
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    plain = random.normal(size=shape) * scale
    if dtype.kind in "iu":
        ends = np.iinfo(dtype)
        plain, extremes = np.clip(plain * 3, ends.min, ends.max), [ends.min, ends.max, 0, 1]
    else:
        ends = np.finfo(dtype)
        extremes = [np.inf, -np.inf, np.nan, ends.max, ends.min, ends.tiny, -ends.tiny, 0.0, -0.0, 1, -1]
    chosen = random.choice(np.array(extremes, dtype), shape)
    return np.where(random.random(shape) < special, chosen, np.asarray(plain).astype(dtype))


def assert_same(got, expected, bound):
    """NaN and infinities match, and the rest is within `bound`, relative to the largest ordinary number."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    ordinary = np.abs(expected[np.abs(expected) < np.sqrt(np.finfo(expected.dtype).max)])
    np.testing.assert_allclose(got, expected, rtol=bound, atol=bound * ordinary.max(initial=0) + 1e-37)


def check_rule(rule, model, inputs=None, rounding=1e-5, oracle=None):
    """Assert that the rule fits the model, and keeps its results on `inputs`, by default `trial_inputs`.

    `oracle` stands in for ONNX Runtime where that lacks the op or departs from ONNX's definition.
    """
    after = rewritten(rule, model)
    assert after is not None, f"{rule} fits no node"
    run, oracle = runner(after), oracle or runner(model)
    for given in trial_inputs(model) if inputs is None else inputs:
        for got, expected in zip(run(given), oracle(given), strict=True):
            assert_same(got, np.asarray(expected), rounding + all_rules()[rule].bound)
