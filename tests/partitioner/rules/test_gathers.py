"""The rules for gathers with constant indices."""

import numpy as np
import pytest

from tests.oracle import parse
from tests.rule_checks import check_rule, rewritten


def gather(op, indices, dtype="float", opset=21):
    return parse(f"g ({dtype}[2,3,4] x) => (y) {{ y = {op}(x, i) }}", opset, i=indices)


@pytest.mark.parametrize(("batches", "depth"), [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (2, 1)])
@pytest.mark.parametrize("between", [(), (5,), (1, 2)])
def test_gather_nd_as_gather(batches, depth, between):
    lengths = np.array([2, 3, 4][batches : batches + depth])
    indices = np.random.default_rng(0).integers(-lengths, lengths, (*(2, 3)[:batches], *between, depth))
    check_rule("gather_nd_as_gather", gather(f"GatherND<batch_dims={batches}>", indices, "bool"))


def test_a_gather_of_everything_in_order_is_a_reshape():
    model = gather("GatherND", np.argwhere(np.ones((2, 3)))[None], opset=11)
    check_rule("gather_nd_as_gather", model)
    assert [node.op_type for node in rewritten("gather_nd_as_gather", model).graph.node] == ["Reshape"]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 2, 3)])
def test_gather_elements_as_gather(axis, shape):
    indices = np.random.default_rng(1).integers(-2, 2, shape, np.int32)
    check_rule("gather_elements_as_gather", gather(f"GatherElements<axis={axis}>", indices))


def test_an_index_out_of_range_stays_an_error():
    assert rewritten("gather_nd_as_gather", gather("GatherND", np.array([[0, 3]]))) is None
