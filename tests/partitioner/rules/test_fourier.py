"""The rule for DFT."""

import numpy as np
import pytest

from tests.oracle import floats, parse
from tests.rule_checks import check_rule, rewritten, runner, trial_inputs


@pytest.mark.parametrize(
    ("inverse", "onesided", "parts"), [(0, 0, 1), (0, 0, 2), (1, 0, 2), (0, 1, 1), (1, 1, 2)]
)
def test_dft_as_matmul(inverse, onesided, parts):
    forms = [
        (17, "x", 1, None),
        (20, "x", 2, None),
        (17, "x, n", 1, 4),
        (20, "x, n, a", 1, 9),
        (20, "x, n", 2, 7),
    ]
    if inverse and onesided:  # The length must suit the number of frequencies.
        forms[2:] = [(17, "x, n", 1, 11), (20, "x, n", 2, 8)]
    for opset, operands, axis, length in forms:
        node = f"y = DFT<inverse = {inverse}, onesided = {onesided}>({operands})"
        text = f"g (float[b,6,5,{parts}] x) => (y) {{ {node} }}"
        model = parse(text, opset, n=np.int64(length or 0), a=np.int64(-3))
        transform = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")

        def oracle(given, transform=transform, length=length, axis=axis):
            result = transform(given["x"] @ [1, 1j] if parts == 2 else given["x"][..., 0], length, axis)
            return [np.stack([result.real, result.imag][: 2 - inverse * onesided], -1).astype(np.float32)]

        inputs = [*list(trial_inputs(model))[:3], {"x": floats(0, 6, 5, parts)}]
        check_rule("dft_as_matmul", model, inputs, oracle=oracle)
        check_rule("dft_as_matmul", model, inputs[:1])


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_number_that_is_not_finite_spoils_its_own_signal_only(special):
    # Which results are infinite and which are NaN depends on the algorithm, so ONNX Runtime is no judge.
    x = floats(2, 5, 1)
    x[0, 2] = special
    (y,) = runner(rewritten("dft_as_matmul", parse("g (float[2,5,1] x) => (y) { y = DFT(x) }")))({"x": x})
    assert not np.isfinite(y[0]).any() and np.isfinite(y[1]).all()
