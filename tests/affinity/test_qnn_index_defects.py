"""QNN's defects with indices, windows and empty tensors are shown on the runtime alone, and avoided."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from partitioner.verify.error import relative_error
from tests.oracle import check, floats, layout, parse, unsplit

from .test_qnn_arithmetic_defects import on_qnn_alone

ALONE = """
import sys, onnxruntime as ort
from runtime.backends.ort import providers
provider, options = providers.find("QNN", {}, False), ort.SessionOptions()
options.add_provider_for_devices([provider.ep_device], provider.options)
print("compiling", flush=True)
ort.InferenceSession(sys.stdin.buffer.read(), options)"""


def assert_shown(shown):
    if not shown and not version("onnxruntime-qnn").startswith("2.7"):
        pytest.skip("onnxruntime-qnn has fixed this: give the entry a fixed_in")
    assert shown


@pytest.mark.parametrize("call", ["GatherElements(x, i)", "ScatterElements(x, i, u)", "ScatterND(x, i, u)"])
def test_computed_negative_indices(call, qnn):
    model = parse(f"g (float[4,1] x, int64[2,1] i) => (y) {{ y = {call} }}", u=np.float32([[5], [7]]))
    inputs = {"x": floats(4, 1), "i": np.int64([[1], [-1]])}
    assert layout(check(model, inputs, [qnn, "ORT:CPU"], 2e-3)) == [qnn]
    assert_shown(relative_error(on_qnn_alone(model, inputs), unsplit(model, inputs)) > 4e-3)


def test_gather_stacked_indices(qnn):
    random = np.random.default_rng(0)
    offsets, indices = (random.integers(15000, size=(3, 70, last), dtype=np.int32) for last in (1, 9))
    model = parse("g (float[30000] x, int32[3,70,9] i) => (y) { j = Add(i, k) y = Gather(x, j) }", k=offsets)
    inputs = {"x": floats(30000), "i": indices}
    assert layout(check(model, inputs, [qnn, "ORT:CPU"], 2e-3)) == [qnn]
    assert_shown(relative_error(on_qnn_alone(model, inputs), unsplit(model, inputs)) > 4e-3)


@pytest.mark.parametrize("indices", [[[14]], [[[14, 2]]]])
def test_gather_one_row(indices, qnn):
    model = parse("g (float[2,3,20] x) => (y) { y = Gather<axis = 2>(x, i) }", i=np.int64(indices))
    inputs = {"x": floats(2, 3, 20)}
    assert layout(check(model, inputs, [qnn, "ORT:CPU"], 2e-3)) == [qnn]
    assert_shown(relative_error(on_qnn_alone(model, inputs), unsplit(model, inputs)) > 4e-3)


@pytest.mark.parametrize("side", ["left", "right"])
def test_attention_window(side, qnn):
    model = parse(f"g (float[1,2,6,4] x) => (y) {{ y = Attention<{side}_window_size = 1>(x, x, x) }}", 25)
    inputs = {"x": floats(1, 2, 6, 4)}
    assert layout(check(model, inputs, [qnn, "ORT:CPU"], 4e-3)) == [qnn]
    assert_shown(relative_error(on_qnn_alone(model, inputs), unsplit(model, inputs)) > 1e-2)


def test_empty_tensor(qnn):
    model = parse("g (float[0,3] x) => (float[0,3] y) { y = Sigmoid(x) }")
    assert layout(check(model, {"x": floats(0, 3)}, [qnn, "ORT:CPU"], rewrite=False)) == ["ORT:CPU"]
    command = [sys.executable, "-c", ALONE]
    done = subprocess.run(command, input=model.SerializeToString(), capture_output=True, timeout=60)
    assert b"compiling" in done.stdout
    assert_shown(done.returncode < 0)


def test_reshape_int64(qnn):
    shape = np.int64([2, 1, 1, 3, 2])
    model = parse("g (int64[2,1,6] x) => (int64[2,1,1,3,2] y) { y = Reshape(x, s) }", s=shape)
    check(model, {"x": np.arange(12).reshape(2, 1, 6)}, [qnn, "ORT:CPU"], 0)
    child = subprocess.run(
        [sys.executable, "-c", ALONE], input=model.SerializeToString(), capture_output=True
    )
    assert b"compiling" in child.stdout
    assert_shown(child.returncode < 0)
