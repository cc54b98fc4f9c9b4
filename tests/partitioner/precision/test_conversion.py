"""Converting whole models to half precision."""

import ml_dtypes
import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import partitioner
from partitioner import PartitionerWarning, convert_precision
from partitioner.verify.error import relative_error
from tests.control_models import every_path, random_control_model
from tests.models import model_path, sample_inputs
from tests.oracle import floats, parse, session, share, unsplit
from tests.random_models import layers

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT


def converted(model, *arguments, **more):
    """Assert that the result type-checks, that the model is untouched, and that a second pass is idle."""
    before = model.SerializeToString()
    result = convert_precision(model, *arguments, **more)
    onnx.checker.check_model(result, full_check=True)
    assert model.SerializeToString() == before
    again = convert_precision(result, *arguments, keep_io_types=more.get("keep_io_types", True))
    assert again == result
    return result


def on_half_hardware(model, inputs):
    """onnx's own evaluator rounds every value to its type. ONNX Runtime's CPU would drop the casts."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


def assert_close(model, inputs, bound=5e-3, **arguments):
    result, expected = converted(model, **arguments), unsplit(model, inputs)
    assert relative_error(unsplit(result, inputs), expected) <= bound
    assert relative_error([np.asarray(each) for each in on_half_hardware(result, inputs)], expected) <= bound
    return result


def types(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    found = {
        value.name: value.type.tensor_type.elem_type
        for value in (*graph.value_info, *graph.input, *graph.output)
    }
    return found | {tensor.name: tensor.data_type for tensor in graph.initializer}


def ops(model):
    return [node.op_type for node in model.graph.node]


def test_weights_are_half_and_ports_keep_their_types():
    model, inputs = layers(2, 16)
    result = assert_close(model, inputs)
    assert ops(result) == ["Cast", *ops(model), "Cast"] and types(result)["w0"] == HALF
    bare = converted(model, keep_io_types=False)
    assert ops(bare) == ops(model) and types(bare)["x"] == types(bare)["t1"] == HALF


def test_resize_scales_that_also_feed_a_mul():
    model = parse(
        "g (float[1,1,2,4] x) => (float[1,1,4,8] y) { m = Mul(x, s) y = Resize(m, roi, s) }",
        opset=11,
        s=np.float32([1, 1, 2, 2]),
        roi=np.float32([]),
    )
    result = assert_close(model, {"x": floats(1, 1, 2, 4)})
    read = {node.op_type: [types(result)[name] for name in node.input] for node in result.graph.node}
    assert read["Mul"] == [HALF, HALF] and read["Resize"][::2] == [HALF, FLOAT]


def test_empty_scales_at_opset_11():
    model = parse(
        "g (float[1,1,2,2] x) => (float[1,1,4,4] y) { m = Tanh(x) y = Resize(m, e, e, z) }",
        opset=11,
        e=np.float32([]),
        z=np.int64([1, 1, 4, 4]),
    )
    inputs = {"x": floats(1, 1, 2, 2)}
    assert relative_error(unsplit(converted(model), inputs), unsplit(model, inputs)) < 5e-3


def test_types_held_in_attributes_agree():
    model = parse("""g (float[4] x, int32[4] i) => (float[4] y) <float zero = {0}, float four = {4},
    float one = {1}, int64 first = {0}> {
        c = Cast<to = 1>(i) n = RandomNormalLike<scale = 1e-9>(x) s = Shape(x)
        k = ConstantOfShape<value = float[1] {2}>(s)
        z = ConstantOfShape(s) r = Range(zero, four, one) e = SequenceEmpty<dtype = 1>() t = Tanh(x)
        q = SequenceInsert(e, t) a = SequenceAt(q, first) y = Sum(c, n, k, z, r, a) }""")
    assert types(assert_close(model, {"x": floats(4), "i": np.int32([1, 2, 3, 4])}))["k"] == HALF


NORM = "p = Pow(v, two) m = ReduceMean<axes = [-1]>(p) s = Sqrt(m) d = Div(v, s) y = Tanh(d)"


def test_a_spelled_out_norm_stays_float32_as_a_whole():
    model = parse(f"g (float[1,4] x) => (float[1,4] y) {{ v = Relu(x) {NORM} }}", 17, two=np.float32(2))
    found = types(assert_close(model, {"x": np.full((1, 4), 300, np.float32)}))
    assert [found[name] for name in "vpmsd"] == [HALF, FLOAT, FLOAT, FLOAT, FLOAT]


def test_samples_keep_what_would_overflow_or_vanish():
    model = parse(
        f"g (float[1,4] x) => (float[1,4] y) {{ v = MatMul(x, w) {NORM} }}",
        17,
        two=np.float32(2),
        w=np.full((4, 4), 175, np.float32),
    )
    inputs = {"x": np.full((1, 4), 100, np.float32)}
    assert not np.isfinite(on_half_hardware(converted(model), inputs)[0]).all()
    assert types(assert_close(model, inputs, samples=[inputs]))["v"] == FLOAT
    model, inputs = (
        parse("g (float[2] x) => (float[2] y) { a = Mul(x, x) y = Sqrt(a) }"),
        {"x": np.float32([1e-5, 2e-5])},
    )
    assert_close(model, inputs, samples=inputs)


@pytest.mark.parametrize("mask", [-1e9, np.finfo(np.float32).min])
def test_a_mask_constant_is_clamped_and_infinities_stay(mask):
    model = parse(
        "g (float[4] x) => (float[4] y) { a = Add(x, m) y = Softmax(a) }", m=np.float32([0, mask, -np.inf, 0])
    )
    with pytest.warns(PartitionerWarning, match="clamped.*'m'"):
        result = assert_close(model, {"x": floats(4)})
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]).tolist() == [0, -65504, -np.inf, 0]


@pytest.mark.parametrize("keep", [["a", "y"], ["op:Mul", "op:Div"], "[ay]", "after:r"])
def test_no_cast_between_two_kept_nodes(keep):
    model = parse(
        "g (float[1] x) => (float[1] y) { r = Relu(x) a = Mul(r, k) y = Div(a, k) }", k=np.float32(1000)
    )
    result = assert_close(model, {"x": np.float32([100])}, 0, keep=keep)
    assert ops(result) == ["Cast", "Relu", "Cast", "Mul", "Div"]


def test_a_keep_that_matches_nothing():
    with pytest.raises(partitioner.PinError, match="Did you mean 'm0'"):
        convert_precision(layers(1, 4)[0], keep="m00")


def test_values_that_become_indices_stay_float32():
    model = parse("""g (float[n] x) => (float[m] y) <float two = {2}, int64[1] zero = {0}> {
    s = Shape(x) f = Cast<to = 1>(s)
        h = Div(f, two) l = Floor(h) e = Cast<to = 7>(l) t = Tanh(x) y = Slice(t, zero, e) }""")
    inputs = {"x": floats(4099)}
    assert on_half_hardware(assert_close(model, inputs), inputs)[0].shape == (2049,)


def test_a_gemm_in_a_branch_and_in_a_function():
    model = parse(
        """g (bool c, float[2,4] x) => (float[2,4] y) { a = local.f(x) y = If(c) <
        then_branch = t () => (float[2,4] r) <float[2,4] a> { r = Gemm(a, w) },
        else_branch = e () => (float[2,4] s) { s = Neg(a) } > }
        <domain: "local", opset_import: ["": 21]> f (p) => (q) { q = Tanh(p) }""",
        w=floats(4, 4),
    )
    for flag in (True, False):
        assert types(assert_close(model, {"c": np.array(flag), "x": floats(2, 4)}))["w"] == HALF


def test_a_cast_value_that_is_an_output_and_is_read():
    model = parse("g (float[4] x) => (float[4] a, float[4] y) { a = Tanh(x) y = Mul(a, a) }")
    assert assert_close(model, {"x": floats(4)}).graph.output == model.graph.output


def with_quantised_units(model):
    """Each Tanh at any depth becomes a dequantise-op-quantise unit."""
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, n) for n, a in (("scale", np.float32(1 / 64)), ("zero", np.int8(0)))
    )
    graphs = [model.graph]
    for graph in graphs:
        for at, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "Tanh":
                out = node.output[0]
                graph.node.insert(
                    at + 1, onnx.helper.make_node("DequantizeLinear", [f"{out}q", "scale", "zero"], [out])
                )
                graph.node.insert(
                    at + 1, onnx.helper.make_node("QuantizeLinear", [f"{out}t", "scale", "zero"], [f"{out}q"])
                )
                graph.node[at].output[0] = f"{out}t"
        graphs += [
            attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")
        ]
    return model


@pytest.mark.parametrize("seed", range(24))
def test_random_models_with_nested_bodies_and_quantised_units(seed):
    model = random_control_model(seed)
    model, paths = with_quantised_units(model) if seed % 2 else model, list(every_path())
    result = converted(model, samples=paths[::7] if seed % 3 == 0 else None)
    ours, theirs = session(result), session(model)
    assert "float16" in onnx.printer.to_text(result)
    for inputs in paths[::3]:
        for got, expected in zip(ours.run(None, inputs), theirs.run(None, inputs), strict=True):
            steps = 3 / 64 if seed % 2 else 0  # A rounding that falls the other way is a whole step.
            assert np.abs(got - expected).max() <= 2e-2 * np.abs(expected).max() + steps
    onnx.checker.check_model(convert_precision(model, "bf16"), full_check=True)


def test_half_scales_raise_the_opset():
    model = parse(
        "g (float[1,4] x) => (float[1,4] y) { w = DequantizeLinear(i, s) y = MatMul(x, w) }",
        13,
        i=np.arange(16, dtype=np.int8).reshape(4, 4),
        s=np.float32(0.25),
    )
    result = assert_close(model, {"x": floats(1, 4)})
    assert result.opset_import[0].version >= 19 and (types(result)["s"], types(result)["i"]) == (
        HALF,
        TensorProto.INT8,
    )


def test_bf16_runs_on_openvino():
    model, inputs = layers(2, 32)
    result = converted(model, "bf16")
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]).dtype == ml_dtypes.bfloat16
    core = ov.Core()
    got = core.compile_model(
        core.read_model(result.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )(inputs)[0]
    assert 1e-4 < relative_error(got, unsplit(model, inputs)[0]) < 5e-2


@pytest.mark.filterwarnings("ignore:Constants beyond")
@pytest.mark.parametrize("name", ["minilm", "ppocr", "silero"])
def test_real_models_at_half_their_size(name):
    path, inputs = model_path(name), sample_inputs(name, 1)
    result = convert_precision(path, samples=[sample_inputs(name)])
    assert result.ByteSize() < 0.6 * path.stat().st_size
    assert relative_error(unsplit(result, inputs), unsplit(path, inputs)) < 1e-2


@pytest.mark.filterwarnings("ignore:Constants beyond")
def test_converted_minilm_on_webgpu(webgpu):
    path, inputs = model_path("minilm"), sample_inputs("minilm", length=16)
    shapes = {name: value.shape for name, value in inputs.items()}
    compiled = partitioner.partition(convert_precision(path), [webgpu, "ORT:CPU"], shapes=shapes).compile()
    assert share(compiled.plan, webgpu) > 0.9
    assert 1e-4 < relative_error(compiled(inputs)[:], unsplit(path, inputs)) < 1e-2
