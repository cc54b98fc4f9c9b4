"""`adapt` and its command: the result is judged by onnx.checker and by stock ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import partitioner
from partitioner import Device, Rule
from partitioner.frontends.cli import main
from runtime import Refusal
from tests.oracle import floats, parse, relative_error, session, unsplit

NPU = Device("NPU", "ORT:CPU", exclude_ops=["Abs", "NonZero"])
ABS = Rule("abs-as-max", "Abs", "(x) => (y) { n = Neg(x) y = Max(x, n) }")
MODEL = parse(
    "g (float[n,2,2] x) => (float[n,2,2] b, int64[3,k] y) { a = MatMul(x, w) b = Abs(a) y = NonZero(b) }",
    w=floats(2, 2),
)
GELU = parse(
    "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) e = Erf(a) y = Mul(a, e) }", w=floats(64, 64) / 8
)
X = {"x": floats(3, 2, 2, seed=1)}


def ops(model):
    return [node.op_type for node in model.graph.node]


def listed(model):
    return json.loads({each.key: each.value for each in model.metadata_props}["partitioner.adapt"])


def test_the_result_is_plain_onnx_with_the_same_signature_metadata_and_results():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.producer_name, model.doc_string, model.model_version = "exporter", "A model.", 7
    model.graph.output[1].doc_string = "The positions."
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    before = model.SerializeToString()
    adapted = partitioner.adapt(model, NPU, rules=[ABS])
    onnx.checker.check_model(adapted, full_check=True)
    assert ops(adapted) == ["MatMul", "Neg", "Max", "NonZero"] and model.SerializeToString() == before
    assert (adapted.graph.input, adapted.graph.output) == (model.graph.input, model.graph.output)
    meta = session(adapted).get_modelmeta()
    assert (meta.producer_name, meta.description, meta.version) == ("exporter", "A model.", 7)
    assert meta.custom_metadata_map["labels"] == "cat,dog"
    assert relative_error(unsplit(adapted, X), unsplit(model, X)) < 1e-6
    found = listed(adapted)
    assert found["changed"] == [
        {"op": "Abs", "rule": "abs-as-max", "bound": 0, "devices": ["NPU"], "nodes": ["b"]}
    ]
    assert [(each["nodes"], each["reason"]) for each in found["blocking"]] == [
        (["y"], "the profile excludes NonZero")
    ]


def test_shapes_constants_and_pins_apply():
    fixed = partitioner.adapt(MODEL, NPU, {"x": [3, 2, 2]}, rules=[ABS], affinity={"b": "ORT:CPU"})
    assert "Abs" in ops(fixed) and [port.shape for port in session(fixed).get_outputs()] == [
        [3, 2, 2],
        [3, "k"],
    ]
    model = parse("g (float[2] x, float k) => (float[2] y) { y = Mul(x, k) }")
    assert unsplit(partitioner.adapt(model, NPU, constants={"k": 3}), {"x": np.float32([1, 2])})[
        0
    ].tolist() == [3, 6]


def test_the_notes_say_which_shapes_to_fix_and_that_a_pin_is_not_stored():
    device = Device("NPU", "ORT:CPU", static_shapes=True)
    (note,) = listed(partitioner.adapt(GELU, device))["notes"]
    assert "Fix those of 'x'" in note
    (note,) = listed(partitioner.adapt(GELU, device, {"x": [2, 64]}, affinity={"e": "ORT:CPU"}))["notes"]
    assert "may run 'e' on a device that this plan avoids" in note


def test_a_coarse_rule_needs_a_tolerance_and_its_bound_survives_a_second_call():
    device, sample = Device("NPU", "ORT:CPU", exclude_ops=["Erf"]), {"x": floats(2, 64)}
    assert "Erf" in ops(partitioner.adapt(GELU, device))
    adapted = partitioner.adapt(GELU, device, tolerance=1e-3, samples=[sample])
    assert (
        "Erf" not in ops(adapted) and relative_error(unsplit(adapted, sample), unsplit(GELU, sample)) < 1e-3
    )
    onnx.checker.check_model(again := partitioner.adapt(adapted, device))
    assert listed(again)["changed"] == [] and listed(again)["earlier"]["changed"][0]["bound"] > 0


def test_a_rewrite_that_fails_to_compile_is_not_in_the_result(fake):
    def refuse_max(submodel):
        if "Max" in ops(submodel.model):
            raise Refusal("no kernel for Max")

    model = parse("g (float[4] x) => (float[4] y) { a = Tanh(x) y = Abs(a) }")
    rules = [Rule("only", "Tanh", "(x) => (y) { t = Sigmoid(x) y = Max(t, t) }")]
    device = fake("F", refuse_max, only_ops=["Sigmoid", "Max", "Abs"], types=["float32"])
    assert "Max" in [
        each.op for each in partitioner.partition(model, [device, "CPU"], rules=rules).placements.values()
    ]
    with pytest.warns(partitioner.PartitionerWarning, match="failed to compile"):
        adapted = partitioner.adapt(model, device, rules=rules)
    assert "Max" not in ops(adapted)
    assert relative_error(unsplit(adapted, X4 := {"x": floats(4)}), unsplit(model, X4)) < 1e-6


def test_an_op_that_no_runtime_knows_blocks_and_is_no_error():
    model = parse("g (float[2] x) => (float[2] y) { n = Tanh(x) a = Abs(n) y = local.Vendor(a) }")
    adapted = partitioner.adapt(model, NPU, rules=[ABS])
    assert ops(adapted) == ["Tanh", "Neg", "Max", "Vendor"]
    assert [each["nodes"] for each in listed(adapted)["blocking"]] == [["y"]]
    assert "was not compiled" in listed(adapted)["notes"][0]


def test_the_list_names_no_rewrite_inside_a_body_that_stays():
    model = parse(
        """g (float[64,64] x, int64 n) => (float[64,64] y) { y = Loop(n, , x) <body = b (int64 i, bool c,
        float[64,64] v) => (bool d, float[64,64] u) { d = Identity(c) m = MatMul(v, v) u = Abs(m) }> }"""
    )
    device = Device("NPU", "ORT:CPU", exclude_ops=["Abs", "Loop"])
    assert "abs-as-max" in str(partitioner.partition(model, [device, "ORT:CPU"], rules=[ABS]))
    found = listed(partitioner.adapt(model, device, rules=[ABS]))
    assert found["changed"] == [] and [each["op"] for each in found["blocking"]] == ["Loop"]


def test_a_change_of_opset_is_listed_with_the_nodes_that_it_replaced(webgpu):
    model = parse("g (float[4] x) => (float[4] y) { a = Sin(x) b = Swish(a) y = Sin(b) }", opset=24)
    adapted, sample = partitioner.adapt(model, webgpu), {"x": floats(4)}
    onnx.checker.check_model(adapted, full_check=True)
    found = listed(adapted)
    assert found["opset"] == [24, adapted.opset_import[0].version] and found["blocking"] == []
    assert [each["nodes"] for each in found["changed"]] == [["b"]]
    assert relative_error(unsplit(adapted, sample), unsplit(model, sample)) < 1e-6
    assert "could change its opset" in partitioner.partition(model, [webgpu, "ORT:CPU"]).explain("b")


def test_an_openvino_model_and_a_missing_device_are_clear_errors():
    with pytest.raises(partitioner.ModelError, match="Only ONNX models are adapted"):
        partitioner.adapt("model.xml", NPU)
    with pytest.raises(partitioner.DeviceError, match="not on this machine"):
        partitioner.adapt(MODEL, ["OV:GPU.9", "CPU"])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model whose weights are in `out.onnx.data`, and a half-precision profile that lacks Erf."""
    monkeypatch.chdir(tmp_path)
    copy = onnx.ModelProto.FromString(GELU.SerializeToString())
    onnx.save(copy, "m.onnx", save_as_external_data=True, location="out.onnx.data")
    (tmp_path / "npu.toml").write_text('name = "npu"\nbackend = "ORT:CPU"\nexclude_ops = ["Erf"]\n')
    np.savez("in.npz", x=floats(2, 64))
    return tmp_path


def test_the_command_writes_a_model_that_needs_no_file_of_the_original(folder, capsys):
    line = "adapt m.onnx -d npu.toml -o new/a.onnx --tolerance 1e-3 --samples in.npz"
    assert main([*line.split(), "--no-rewrite", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["blocking"][0]["nodes"] == ["e"]
    assert main(line.split()) == 0
    out = capsys.readouterr().out
    assert "erf_as_tanh, error at most" in out and "Nothing blocks on npu." in out
    assert "Erf" not in ops(partitioner.adapt("new/a.onnx", "npu.toml"))
    (folder / "out.onnx.data").unlink()
    moved, sample = (folder / "new").rename(folder / "moved") / "a.onnx", {"x": floats(2, 64)}
    onnx.checker.check_model(moved)
    assert sorted(path.name for path in moved.parent.iterdir()) == ["a.onnx", "a.onnx.data"]
    assert relative_error(unsplit(moved, sample), unsplit(GELU, sample)) < 1e-3


@pytest.mark.parametrize("command", ["adapt m.onnx -d npu.toml", "lower m.onnx"])
@pytest.mark.parametrize("output", ["m.onnx", "out.onnx", "out.onnx.data", "."])
def test_no_file_of_the_model_is_replaced(folder, command, output):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main([*command.split(), "-o", output]) == 2
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_stock_onnx_runtime_runs_an_adapted_model_wholly_on_qnn(qnn):
    import onnxruntime_qnn

    adapted, sample = partitioner.adapt(GELU, qnn, {"x": [2, 64]}), {"x": floats(2, 64)}

    def on_qnn_alone(model):
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        devices = [each for each in ort.get_ep_devices() if each.ep_name == onnxruntime_qnn.get_ep_name()]
        chip = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "60", "htp_arch": "73"}
        options.add_provider_for_devices(devices[:1], chip)
        return ort.InferenceSession(model.SerializeToString(), options).run(None, sample)

    assert listed(adapted)["blocking"] == []
    assert relative_error(on_qnn_alone(adapted), unsplit(GELU, sample)) < 1e-2
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        on_qnn_alone(partitioner.adapt(GELU, qnn, {"x": [2, 64]}, rewrite=False))
