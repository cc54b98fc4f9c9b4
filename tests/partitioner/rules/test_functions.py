"""The rule that expands an op into the function by which ONNX defines it."""

from collections import Counter

import numpy as np
import onnx
import pytest

from partitioner.model.onnx.infer import schema_of
from partitioner.model.onnx.rules.library import all_rules
from partitioner.model.onnx.rules.library.functions import INEXACT
from tests.oracle import floats
from tests.rule_checks import rewritten, runner
from tools.conformance import cases

from .one_node import check_node, fits

X = (2, 4, 2, 2)
MOST_FOR_AN_OP = 4
PLAIN = ("float32", "int32", "int64", "uint8", "bool")
FORMS = [
    ("AffineGrid", [(2, 2, 3), np.int64([2, 1, 3, 4])], 20, {"align_corners": 1}),
    ("CastLike", [X, [np.float16([1])]], 15, {}),
    ("CenterCropPad", [X, np.int64([3, 5])], 18, {"axes": [1, -1]}),
    ("Clip", [X, np.float32(-1), np.float32(0.5)], 13, {}),
    ("DepthToSpace", [X], 28, {"blocksize": 2, "mode": "CRD"}),
    ("Gelu", [X], 20, {"approximate": "tanh"}),
    ("GreaterOrEqual", [X, X], 12, {}),
    ("HardSigmoid", [X], 8, {"alpha": 0.3}),
    ("HardSwish", [("n", 3)], 14, {}),
    ("LeakyRelu", [X], 16, {}),
    ("LogSoftmax", [X], 13, {"axis": 1}),
    ("PRelu", [X, floats(2)], 21, {}),
    ("ReduceL1", [X, np.int64([1])], 18, {"keepdims": 0}),
    ("ReduceSumSquare", [(0, 3)], 18, {}),
    ("Shrink", [X], 9, {"bias": 0.5}),
    ("Softmax", [("n", 5)], 17, {}),
    ("Softsign", [X], 8, {}),
    ("Swish", [X], 24, {"alpha": 2.0}),
    ("ThresholdedRelu", [(0, 2)], 10, {}),
]


@pytest.mark.parametrize(("op", "inputs", "opset", "attributes"), FORMS, ids=[form[0] for form in FORMS])
def test_function_body(op, inputs, opset, attributes):
    check_node("function_body", op, inputs, opset=opset, **attributes)


@pytest.mark.parametrize(("op", "opset"), [("Bernoulli", 15), ("Softplus", 22), ("Clip", 13), ("Erf", 13)])
def test_an_op_without_an_exact_function_is_not_expanded(op, opset):
    assert not fits("function_body", op, [X], opset=opset)


def test_each_op_whose_function_is_inexact_has_a_rule_of_its_own():
    assert set(INEXACT) <= {op for rule in all_rules().values() for op in rule.ops}


@pytest.mark.parametrize(("opset", "attributes"), [(9, {}), (18, {"axes": [1, -1]})])
def test_mean_variance_norm_as_arithmetic(opset, attributes):
    rule, op = "mean_variance_norm_as_arithmetic", "MeanVarianceNormalization"
    check_node(rule, op, [X], opset=opset, trials=3, **attributes)


def test_function_body_passes_the_node_tests_of_onnx():
    checked = Counter()
    for case in cases():
        (inputs, expected), node = case.data_sets[0], case.model.graph.node[0]
        opset = case.model.opset_import[0].version
        schema, single = schema_of(node.domain, node.op_type, opset), len(case.model.graph.node) == 1
        if not (single and schema and (schema.has_function or schema.has_context_dependent_function)):
            continue
        if opset > 27 or not all(
            isinstance(a, np.ndarray) and a.dtype.name in PLAIN for a in (*inputs, *expected)
        ):
            continue  # ONNX Runtime lacks the newest opsets, and some types for some of the parts.
        if checked[node.op_type] == MOST_FOR_AN_OP:
            continue
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, content in zip(model.graph.input[1:], inputs[1:], strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(content, value.name))
        del model.graph.input[1:]
        if after := rewritten("function_body", model):
            for got, wanted in zip(
                runner(after)({model.graph.input[0].name: inputs[0]}), expected, strict=True
            ):
                np.testing.assert_allclose(got, wanted, case.rtol, max(case.atol, 1e-6), strict=True)
            checked[node.op_type] += 1
    assert len(checked) > 20
