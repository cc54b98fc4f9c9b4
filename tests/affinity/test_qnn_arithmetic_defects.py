"""QNN's defects in arithmetic are shown on the runtime alone, and the partitioner goes around them."""

from importlib.metadata import version

import numpy as np
import onnxruntime as ort
import pytest

from partitioner.verify.error import relative_error
from runtime.backends.ort import providers
from runtime.backends.ort.defects.qnn import ON_QNN
from tests.math_checks import node
from tests.oracle import check, layout, parse, unsplit

WIDE = np.float32([[0, -100, -1000, -1e4, 1]])
CASES = [
    ("exp_range", "Exp(x)", WIDE, {}),
    ("softplus_range", "Softplus(x)", WIDE, {}),
    ("softplus_range", "Mish(x)", WIDE, {}),
    ("log_softmax_range", "LogSoftmax(x)", WIDE, {}),
    ("reduce_l2_range", "ReduceL2(x)", WIDE, {}),
    ("mod_rounds", "Mod(x, k)", np.int32([[2049, -2052, 100001]]), {"k": np.int32(7)}),
    ("cast_to_bool", "Cast<to=9>(x)", np.int32([[0, 1, -1, 256]]), {}),
    ("one_hot_negative", "OneHot(x, d, v)", np.int64([[1, -2]]), {"d": np.int64(4), "v": np.float32([0, 1])}),
    ("comparison_with_infinity", "Greater(x, k)", np.float32([[1, np.inf]]), {"k": np.float32(3e38)}),
]


def on_qnn_alone(model, inputs):
    provider, options = providers.find("QNN", {}, False), ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([provider.ep_device], provider.options)
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)


@pytest.mark.parametrize(("name", "call", "x", "weights"), CASES, ids=[case[1] for case in CASES])
def test_defect(name, call, x, weights, qnn):
    model = node(call, f"1,{x.size}", dtype="float" if x.dtype.kind == "f" else x.dtype.name, **weights)
    plan = check(model, {"x": x}, [qnn, "ORT:CPU"], 2e-3)
    assert layout(plan) == [qnn] or name in ("mod_rounds", "comparison_with_infinity")

    defect = next(each for each in ON_QNN if each.id == name)
    shown = relative_error(on_qnn_alone(model, {"x": x}), unsplit(model, {"x": x})) > 4e-3
    if not shown and not version("onnxruntime-qnn").startswith(defect.seen_in):
        pytest.skip("onnxruntime-qnn has fixed this: give the entry a fixed_in")
    assert shown


def test_a_transpose_of_int64_at_the_end(qnn):
    model = parse("g (int32[2,3] x) => (y) { wide = Cast<to=7>(x) y = Transpose(wide) }")
    inputs = {"x": np.int32([[1, 2, 3], [-4, 5, 70000]])}
    check(model, inputs, [qnn, "ORT:CPU"], 0)
    if version("onnxruntime-qnn").startswith("2.7"):
        with pytest.raises(Exception, match="CPU EP"):  # After the failure, the runtime turns to the CPU.
            on_qnn_alone(model, inputs)
