"""The rules for tensors without elements."""

import numpy as np
import pytest

from tests.oracle import check, floats, layout, parse

from .one_node import check_node, fits


@pytest.mark.parametrize("inputs", [[(2, 0), (2, 3)], [("n", 1), ("n", 0), ("n", 2)]])
def test_concat_without_empty_inputs(inputs):
    check_node("concat_without_empty_inputs", "Concat", inputs, axis=-1)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Add", [(0, 3), (1, 3)]),
        ("Pad", [(2, 3), np.int64([-1, 0, -1, 0])]),
        ("ReduceLogSum", [(2, 0), np.int64([1])]),
        ("MatMul", [(2, 0), floats(0, 3)]),
    ],
)
def test_empty_tensors_as_constants(op, inputs):
    check_node("empty_tensors_as_constants", op, inputs)


def test_a_result_that_depends_on_an_input_is_not_stored():
    assert not fits("empty_tensors_as_constants", "Gemm", [(2, 0), (0, 3), (2, 3)])


def test_an_empty_past_does_not_split_a_model_on_qnn(qnn):
    model = parse(
        "g (float[2,0] past, float[2,3] x) => (y) { a = Relu(x) b = Concat<axis = 1>(past, a) y = Tanh(b) }"
    )
    assert layout(check(model, {"past": floats(2, 0), "x": floats(2, 3)}, [qnn, "ORT:CPU"], 2e-3)) == [qnn]
