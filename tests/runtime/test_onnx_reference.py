"""The interpreter that stands in for ONNX Runtime, on the ops of old opsets that it gets wrong by itself."""

import numpy as np
import pytest

from tests.oracle import check, floats, parse

STATISTICS = {"s": floats(3), "b": floats(3, seed=1), "m": floats(3, seed=2), "v": floats(3) ** 2}


@pytest.mark.parametrize("axes", ["3, 0", "-1, 1", "0, -2"])
def test_axes_may_come_in_any_order(axes):
    lines = f"u = Unsqueeze<axes = [{axes}]>(x) y = Squeeze<axes = [{axes}]>(u)"
    model = parse(f"g (float[2,3] x) => (float[a,b,c,d] u, float[2,3] y) {{ {lines} }}", 11)
    check(model, {"x": floats(2, 3)}, ["ONNX:REFERENCE"])


def test_what_it_miscomputes_is_refused():
    text = "g (float[1,4,3] x) => (float[1,4,4] y) { y = ConvTranspose<group = 2>(x, w, b) }"
    plan = check(
        parse(text, w=floats(4, 2, 2), b=floats(4)),
        {"x": floats(1, 4, 3)},
        ["ONNX:REFERENCE", "ORT:CPU"],
        rewrite=False,
    )
    assert plan.affinity["y"] == "ORT:CPU"


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(
    ("lines", "weights"),
    [
        ("y = Softmax(x)", {}),
        ("y = LogSoftmax<axis = 0>(x)", {}),
        ("y = Hardmax<axis = -2>(x)", {}),
        ("y = BatchNormalization(x, s, b, m, v)", STATISTICS),
        ("y = BatchNormalization<epsilon = 0.1, momentum = 0.5>(x, s, b, m, v)", STATISTICS),
        (
            "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
            {"s": np.float32(0.1), "z": np.uint8(128)},
        ),
    ],
)
def test_it_agrees_with_onnx_runtime(lines, weights, opset):
    model = parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ {lines} }}", opset, **weights)
    check(model, {"x": floats(2, 3, 4)}, ["ONNX:REFERENCE"])
