"""The rules for SpaceToDepth, DepthToSpace and Col2Im."""

import math

import numpy as np
import pytest

from tests.oracle import parse
from tests.rule_checks import check_rule, trial_inputs


@pytest.mark.parametrize(("opset", "mode"), [(7, ""), (13, ""), (28, ', mode = "CRD"')])
@pytest.mark.parametrize("batch", ["n", "0"])
def test_space_and_depth(opset, mode, batch):
    text = f"g (float[{batch},12,4,6] x) => (y) {{ y = %s<blocksize = 2{mode}>(x) }}"
    check_rule("space_to_depth_as_transposes", parse(text % "SpaceToDepth", opset))
    check_rule("depth_to_space_as_transposes", parse(text % "DepthToSpace", opset))


@pytest.mark.parametrize(
    ("image", "block", "attributes", "blocks"),
    [
        ([5, 4], [2, 3], "", 8),
        ([6, 5], [2, 2], "<strides = [3,1], pads = [1,0,2,1], dilations = [1,2]>", 12),
        ([7], [3], "<strides = [2]>", 3),
        ([3, 4, 3], [1, 2, 2], "", 18),
    ],
)
def test_col2im_as_gathers(image, block, attributes, blocks):
    text = f"g (float[n,{2 * math.prod(block)},{blocks}] x) => (y) {{ y = Col2Im{attributes}(x, i, b) }}"
    model = parse(text, i=np.int64(image), b=np.int64(block))
    check_rule("col2im_as_gathers", model, trial_inputs(model))
