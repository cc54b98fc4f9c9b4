"""Each mistake gets one error of a documented class, which names the object and the next step."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import DeviceError, InputError, ModelError, OptionError, PinError, UnsupportedError
from tests.oracle import A, check, floats, parse
from tests.random_models import layers

MODEL = parse(
    "g (float[n,2] x, int64 k) => (float[n,2] y) { f = Cast<to = 1>(k) conv1 = Add(x, f) y = Relu(conv1) }"
)
DET = parse("g (float[8,3,3] x) => (float[8] det_3) { det_3 = Det(x) }")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (MODEL.SerializeToString()[:40], "truncated"),
        (b"", "truncated or no ONNX"),
        (b"<html>Not found</html>", "no ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (None, "No such file"),
    ],
)
def test_a_file_that_is_no_model(content, words, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{words}"):
        partitioner.partition(tmp_path / "m.onnx", [A])


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("gone.bin", "missing"),
        ("../w.bin", "leaves"),
        ("/etc/hostname", "leaves"),
        ("short.bin", "truncated"),
    ],
)
def test_weights_that_are_not_where_they_belong(location, words, tmp_path):
    path = tmp_path / "in" / "m.onnx"
    path.parent.mkdir()
    onnx.save(layers(1, 64)[0], path, save_as_external_data=True, location="w.bin")
    (path.parent / "w.bin").rename(tmp_path / "w.bin")
    (path.parent / "short.bin").write_bytes(b"1234")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=f"'w0'.*{words}"):
        partitioner.partition(path, [A])


def calls(depth, times):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    body = " ".join(f"v{n + 1} = local.f{{next}}(v{n})" for n in range(times))
    functions = "".join(
        f"{header} f{k} (v0) => (v{times}) {{ {body.format(next=k + 1)} }}" for k in range(depth)
    )
    return (
        f"g (float x) => (float y) {{ y = local.f0(x) }} {functions} {header} f{depth} (a) => (b) {{ "
        "b = Neg(a) }"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g (float x) => (float b) { a = Add(x, b) b = Neg(a) }", "cycle through the nodes"),
        ("g (float x) => (float y) { y = Add(x, ghost) }", "'ghost'"),
        (calls(2, 1).replace("local.f2", "local.f0"), "recursive"),
        (calls(40, 2), "over the limit"),
        (calls(150, 1), "functions deep"),
    ],
    ids=["cycle", "dangling", "recursion", "explosion", "depth"],
)
def test_a_malformed_graph(text, words):
    with pytest.raises(ModelError, match=words):
        partitioner.partition(parse(text), [A])


def test_a_huge_constant_is_not_folded():
    model = parse(
        "g (float x) => (float y) { c = ConstantOfShape(s) m = Mul(x, c) y = ReduceSum<keepdims = 0>(m) }",
        s=np.int64([2**20] * 2),
    )
    assert partitioner.partition(model, [A]).subgraphs[0].copied == ("c",)


def test_an_op_that_no_device_has():
    with pytest.raises(UnsupportedError) as caught:
        partitioner.partition(DET, ["OV:CPU"], rewrite=False)
    assert str(caught.value).splitlines() == [
        "No listed device can run node 'det_3' (Det, float32[8,3,3]).",
        "  OV:CPU: no conversion rule for Det-21",
        "Add ORT:CPU to the devices.",
    ]
    with pytest.raises(UnsupportedError, match="Mystery"):
        partitioner.partition(parse("g (float x) => (float y) { a = local.Mystery(x) y = Neg(a) }"), "CPU")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"devices": "GPUU"}, DeviceError, "Did you mean 'GPU'"),
        ({"affinity": {"conv_1": "A"}}, PinError, "matches no node. Did you mean 'conv1'"),
        ({"affinity": {"op:Softmax": "A"}}, PinError, "matches no node"),
        ({"affinity": {"y": "C"}}, DeviceError, "not among the devices"),
        ({"affinity": ["y"]}, OptionError, "must be a dict"),
        ({"shapes": {"X": [1, 2]}}, InputError, "Did you mean 'x'"),
        ({"shapes": {"x": [1, 3]}}, InputError, "cannot have the shape"),
        ({"constants": {"k": 1.5}}, InputError, "cannot hold 1.5"),
        ({"strategy": "fewer"}, OptionError, "Did you mean 'fewest'"),
        ({"objective": "speed"}, OptionError, "'latency'"),
        ({"precision": {"A": "fp8"}}, OptionError, "'fp16'"),
        ({"memory": {"A": "lots"}}, OptionError, "memory for 'A'"),
        ({"tolerance": 1e-2}, OptionError, "samples"),
        ({"tolerance": -1}, OptionError, "above zero"),
    ],
)
def test_a_wrong_argument(arguments, error, words):
    with pytest.raises(error, match=words):
        partitioner.partition(MODEL, **{"devices": [A], **arguments})


def test_a_pin_on_a_device_that_refuses():
    with pytest.raises(PinError, match=r"(?s)'op:Det'.*'det_3'.*no conversion rule"):
        partitioner.partition(DET, "CPU", affinity={"op:Det": "OV:CPU"}, rewrite=False)
    assert check(DET, {"x": floats(8, 3, 3)}, "CPU", affinity={"op:Det": "cpu"}).affinity == {
        "det_3": "ORT:CPU"
    }


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"X": floats(1, 2), "k": 1}, "no input 'X'. Did you mean 'x'"),
        ({"x": floats(1, 2)}, "'k'.*missing"),
        ({"x": np.ones((1, 2)), "k": 1}, "got float64"),
        ({"x": floats(1, 3), "k": 1}, r"got the shape \[1, 3\]"),
        ({"x": floats(2), "k": 1}, r"got the shape \[2\]"),
        ({"x": "text", "k": 1}, "cannot hold"),
        (floats(1, 2), "got 1"),
    ],
)
def test_wrong_inputs(inputs, words):
    compiled = partitioner.partition(MODEL, [A]).compile()
    with pytest.raises(InputError, match=words):
        compiled(inputs)
    assert compiled([[[1, -9]], 2])["y"].tolist() == [[3, 0]]


def test_a_failure_at_run_time_names_the_subgraph_and_spoils_nothing():
    model = parse("g (float[4] x, int64[1] i) => (float[1] y) { a = Relu(x) y = Gather(a, i) }")
    compiled = partitioner.partition(model, ["OV:CPU", A], affinity={"y": "A"}).compile()
    with pytest.raises(partitioner.RunError, match=r"Subgraph 1 on A.*out of"):
        compiled([np.ones(4, np.float32), np.int64([9])])
    assert compiled([np.ones(4, np.float32), np.int64([1])])[0] == 1


def python(code, folder):
    path = f"import sys; sys.path.append({str(Path(partitioner.__file__).parents[1])!r})\n"
    return subprocess.run([sys.executable, "-c", path + code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["runtime", "affinity"])
def test_a_users_module_that_hides_ours(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("print('ran')")
    done = python("import partitioner", tmp_path)
    assert f"{name}.py hides the package" in done.stderr.splitlines()[-1] and not done.stdout


def test_importing_loads_no_runtime(tmp_path):
    code = "import partitioner; partitioner.partition; print({'onnxruntime', 'openvino'} & set(sys.modules))"
    assert python(code, tmp_path).stdout == "set()\n"
