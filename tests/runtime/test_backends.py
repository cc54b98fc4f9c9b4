import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import openvino as ov
import pytest

from affinity.graph import ValueType
from runtime import (
    CompileOptions,
    Port,
    Refusal,
    Submodel,
    Unavailable,
    discover,
    known_devices,
    open_backend,
)
from tests.runtime.submodels import CPUS, PLUGINS, backend, parsed, submodel

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def run(device, model, *inputs):
    piece = submodel(model)
    backend(device).query(piece)
    return backend(device).compile(piece, CompileOptions(chained=True)).run(inputs)


def refusal(device, model) -> Refusal:
    with pytest.raises(Refusal) as compiling:
        backend(device).compile(submodel(model), CompileOptions())
    with pytest.raises(Refusal) as asking:
        backend(device).query(submodel(model))
    assert asking.value.nodes == compiling.value.nodes
    assert not any(noise in str(asking.value) for noise in (".cpp", ".hpp", ".cc:", "ONNXRuntimeError", "\n"))
    return asking.value


@pytest.mark.parametrize("device", CPUS + PLUGINS)
def test_strided_and_read_only_inputs(device):
    strided, frozen = np.ascontiguousarray(X.T).T, X.copy()
    frozen.flags.writeable = False
    (y,) = run(device, "g (float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Add(a, b) }", strided, frozen)
    np.testing.assert_allclose(y, 2 * X, atol=1e-2)


@pytest.mark.parametrize("device", CPUS)
def test_float32_is_computed_in_float32(device):
    a = np.random.default_rng(0).random((64, 64), np.float32)
    (y,) = run(device, "g (float[64,64] a) => (float[64,64] y) { y = MatMul(a, a) }", a)
    np.testing.assert_allclose(y, a @ a, rtol=1e-5)


@pytest.mark.parametrize("device", CPUS)
def test_ports_are_bound_by_position(device):
    text = """g (float[2,3] x, float[1] unused) => (float[2,3] same, float[2,3] y, float[2,3] twin) {
        same = Dropout(x) y = Relu(x) twin = Identity(y) }"""
    same, y, twin = run(device, text, X, np.zeros(1, np.float32))
    np.testing.assert_array_equal(same, X)
    np.testing.assert_array_equal([y, twin], [X.clip(0)] * 2)
    assert not np.shares_memory(same, X) and not np.shares_memory(y, twin)


@pytest.mark.parametrize("device", CPUS)
def test_scalars_bools_and_empty_tensors(device):
    text = "g (int64 n, bool[K] m) => (int64 d, bool[K] y) { d = Add(n, n) y = Not(m) }"
    compiled = backend(device).compile(submodel(text), CompileOptions())
    for mask in ([True, False], [], [False]):
        d, y = compiled.run([np.array(4, np.longlong), np.array(mask, bool)])
        assert (d.shape, d.dtype, d) == ((), np.int64, 8)
        assert (y.dtype, y.tolist()) == (bool, [not m for m in mask])


def test_strings():
    words = np.array(["é", "", "two words"], object)
    text = "g (string[3] s) => (string[3] y) { y = Identity(s) }"
    (y,) = run("ORT:CPU", text, words)
    assert (y.dtype, y.tolist()) == (object, words.tolist())
    assert "strings" in str(refusal("OV:CPU", text))


def test_strings_in_openvinos_own_format():
    words, text = np.array(["é", "ab"], object), ov.opset13.parameter([2], ov.Type.string)
    ports = (Port("s", ValueType("string", (2,))),), (Port("bytes", ValueType("uint8", (None,))),)
    model = ov.Model([ov.opset15.string_tensor_unpack(text).output(2)], [text])
    (y,) = backend("OV:CPU").compile(Submodel("openvino", model, *ports), CompileOptions()).run([words])
    assert y.tobytes().decode() == "éab"


@pytest.mark.parametrize("device", CPUS)
@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "float8e5m2", "int4"])
def test_narrow_types_enter_and_leave(device, name):
    code = getattr(onnx.TensorProto, name.upper())
    wide = np.array([1, -2, 3], np.float32)
    (narrow,) = run(device, f"g (float[3] x) => ({name}[3] y) {{ y = Cast<to={code}>(x) }}", wide)
    assert narrow.dtype == onnx.helper.tensor_dtype_to_np_dtype(code)
    np.testing.assert_array_equal(narrow.astype(np.float32), wide)
    (back,) = run(device, f"g ({name}[3] x) => (float[3] y) {{ y = Cast<to=1>(x) }}", narrow)
    np.testing.assert_array_equal(back, wide)


def test_narrow_types_beside_strings():
    text = (
        "g (bfloat16[1] x, string[1] s) => (bfloat16[1] y, string[1] t) { y = Identity(x) t = Identity(s) }"
    )
    y, t = run("ORT:CPU", text, np.array([1.5], ml_dtypes.bfloat16), np.array(["a"], object))
    assert (y.dtype, y[0], t[0]) == (ml_dtypes.bfloat16, 1.5, "a")


def test_sequences_optionals_and_maps():
    text = """g (seq(float[2,3]) s, optional(float[1]) o, float[2,3] x)
        => (seq(float[2,3]) longer, bool has, seq(map(int64, float)) scores) {
        longer = SequenceInsert(s, x) has = OptionalHasElement(o)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 8, 9]>(x) }"""
    for before in ([], [X]):
        longer, has, scores = run("ORT:CPU", text, before, None, X)
        assert (len(longer), bool(has), scores[1]) == (len(before) + 1, False, {7: 0, 8: 1, 9: 2})
    assert "only tensors" in str(refusal("OV:CPU", text))


def test_openvino_needs_ranks():
    assert "needs the rank" in str(refusal("OV:CPU", "g (float[] x) => (float[] y) { y = Relu(x) }"))


@pytest.mark.parametrize("device", CPUS)
def test_sparse_initializer(device):
    model = parsed("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5], np.float32), "w")
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array([[1, 2]])), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    np.testing.assert_array_equal(run(device, model, X)[0], X + np.array([[0, 0, 0], [0, 0, 5]]))


def add_external(model, name, array, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\0" * 64 + array.tobytes())
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = model.graph.initializer.add(name=name, data_type=code, dims=array.shape, data_location=1)
    for key, value in {"location": path, "offset": 64, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))


@pytest.mark.parametrize("device", CPUS)
def test_external_weights_in_several_folders(device, tmp_path):
    model = parsed("g (float[2,3] x) => (float[2,9000] y) { t = MatMul(x, w) y = Add(t, b) }")
    w, b = np.random.default_rng(0).random((3, 9000), np.float32), np.ones(1, np.float32)
    add_external(model, "w", w, tmp_path / "é a" / "w.bin")
    add_external(model, "b", b, tmp_path / "other" / "b.bin")
    before = model.SerializeToString()
    np.testing.assert_allclose(run(device, model, X)[0], X @ w + b, atol=1e-5)
    assert model.SerializeToString() == before


def test_openvino_gets_an_external_weight_inline_where_it_insists(tmp_path):
    model = parsed("""g (float[1,512] x) => (float[1,512] y) {
        [m] y = com.microsoft.MatMulNBits<K=512, N=512, bits=4, block_size=32>(x, w, s) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    add_external(model, "w", random.integers(0, 256, (512, 16, 16), np.uint8), tmp_path / "w.bin")
    add_external(model, "s", np.ones(512 * 16, np.float32), tmp_path / "s.bin")
    x = random.random((1, 512), np.float32)
    np.testing.assert_allclose(run("OV:CPU", model, x)[0], run("ORT:CPU", model, x)[0], atol=1e-2)


@pytest.mark.parametrize("device", ["OV:CPU", *PLUGINS])
def test_refusal_names_the_nodes(device):
    text = """g (float[3,3] x, float[1,1,4,4] image) => (float y, float z, float[1,1,4,4] c)
        <float[1,1,1,1] w = {2}> { [one] y = Det(x) [neg] t = Neg(x) [two] z = Det(t)
        [conv] c = Conv(image, w) }"""
    refused = refusal(device, text)
    assert sorted(refused.nodes) == ["one", "two"]
    assert "Det" in refused.reasons["two"]


def test_refusal_in_a_body_names_its_holder():
    text = """g (bool c, float[3,3] x) => (float y) { [branch] y = If(c) <
        then_branch = a () => (float p) { [inner] p = Det(x) },
        else_branch = b () => (float q) { [other] q = ReduceSum<keepdims=0>(x) }> }"""
    assert refusal("ORT:WEBGPU", text).nodes == ("branch",)
    assert "Det" in str(refusal("OV:CPU", text))


def test_refusal_gives_the_runtimes_words():
    refused = refusal("ORT:CPU", "g (double[2] x) => (double[2] y) { [tan] y = Tan(x) }")
    assert refused.nodes == ("tan",) and str(refused).startswith("Could not find an implementation for Tan")
    for device in CPUS:
        refused = refusal(device, "g (float[3] a, float[4] b) => (float[4] y) { [add] y = Add(a, b) }")
        assert refused.nodes == ("add",)


def test_openvino_takes_its_own_format():
    x = ov.opset13.parameter([2, 3], np.float32)
    ports = (Port("x", ValueType("float32", (2, 3))),)
    piece = Submodel("openvino", ov.Model([ov.opset13.relu(x)], [x]), ports, ports)
    backend("OV:CPU").query(piece)
    np.testing.assert_array_equal(backend("OV:CPU").compile(piece, CompileOptions()).run([X])[0], X.clip(0))
    with pytest.raises(Refusal, match="only ONNX"):
        backend("ORT:CPU").query(piece)


@pytest.mark.parametrize("name", ["OV:GPU.7", "ORT:CPU.3", "ORT:CUDA.x", "ORT:CANN", "TVM:CPU"])
def test_missing_devices(name):
    with pytest.raises(Unavailable):
        open_backend(name)


@pytest.mark.parametrize("device", CPUS)
def test_mistyped_option(device):
    with pytest.raises(Unavailable, match="THREDS"):
        open_backend(device, {"THREDS": 1})


def test_provider_that_is_listed_but_does_not_load(tmp_path):
    backend("ORT:QNN")
    with pytest.raises(Unavailable, match="listed but does not work"):
        open_backend("ORT:QNN", {"backend_path": tmp_path / "missing.so"})


def test_traits():
    found = {capabilities.name: capabilities for capabilities in discover()}
    assert {*CPUS} <= {*found} and {"OV:NPU", "ORT:CUDA", "ORT:QNN"} <= {*known_devices()}
    assert (found["OV:CPU"].wide_types, found["ORT:CPU"].wide_types) == (False, True)
    assert backend("OV:CPU", INFERENCE_PRECISION_HINT="bf16").capabilities.float32_as == "bfloat16"
    qnn = backend("ORT:QNN").capabilities
    assert (qnn.kind, qnn.float32_as) == ("NPU", "float16")


def test_import_is_light_and_discovery_is_silent():
    script = """if True:
        import os, sys, runtime
        assert not {"openvino", "onnxruntime"} & {*sys.modules}
        assert (os.environ["OPENVINO_TELEMETRY_OPTOUT"], os.environ["ORT_DISABLE_TELEMETRY"]) == ("1", "yes")
        runtime.discover()"""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "yes"}
    environment.pop("OPENVINO_TELEMETRY_OPTOUT", None)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
