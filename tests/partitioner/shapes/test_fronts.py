"""HETERO and the command plan by shape too."""

import json

import numpy as np
import onnx
import openvino as ov
import pytest

import partitioner
from partitioner.frontends.cli import main
from partitioner.verify.error import relative_error
from tests.oracle import unsplit
from tests.shape_models import detector, encoder, sentences, with_hits


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "npu.toml").write_text('name = "NPU"\nbackend = "OV:CPU"\nstatic_shapes = true\n')
    return tmp_path / "npu.toml"


def test_hetero_takes_buckets_and_exports_them(profile):
    core = partitioner.Core()
    config = {"BUCKETS": {"ids:1": [4, 8]}, "INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": True}
    first = core.compile_model(core.read_model(encoder().SerializeToString()), "HETERO:CPU", config)
    for compiled in (first, core.import_model(first.export_model(), "HETERO")):
        request = compiled.create_infer_request()
        for length in (3, 7):
            got = request.infer(inputs := sentences(2, length))
            assert relative_error([got["tokens"], got["pooled"]], unsplit(encoder(), inputs)) <= 1e-5
        assert compiled.plan.types["ids"].shape == (2, 8) and request.profiling_info
        assert compiled.input("ids").partial_shape.is_dynamic


def test_hetero_runs_phases_in_a_queue():
    core, results = partitioner.Core(), {}
    config = {"SPECIALIZE": "YES", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(detector().SerializeToString()), "HETERO:CPU", config)
    with pytest.raises(partitioner.OptionError, match="Run it once first"):
        compiled.get_runtime_model()
    queue = partitioner.AsyncInferQueue(compiled, 3)
    queue.set_callback(lambda request, hits: results.update({hits: request.get_tensor("y").data.copy()}))
    for hits in (1, 2, 3, 4):
        queue.start_async(with_hits(6, hits), hits)
    queue.wait_all()
    assert relative_error(results, {n: unsplit(detector(), with_hits(6, n))[0] for n in (1, 2, 3, 4)}) <= 1e-5
    assert isinstance(compiled.get_runtime_model(), ov.Model) and len(compiled.plan.subgraphs) == 2


def command(*words):
    return main([str(word) for word in words])


def test_the_command_saves_buckets_and_runs_them(profile, tmp_path, capsys):
    onnx.save(encoder(), model := tmp_path / "model.onnx")
    np.savez(given := tmp_path / "in.npz", **sentences(2, 5))
    flags = [
        "--bucket",
        "length=4,8",
        "--pad-value",
        "ids=1",
        "--pad-side",
        "length=left",
        "--shape",
        "batch=2",
    ]
    assert command("plan", model, "-d", f"{profile},CPU", *flags, "--save", tmp_path / "plan") == 0
    assert "'length' is padded on the left to the next of 4, 8" in capsys.readouterr().out
    assert command("run", tmp_path / "plan", "-i", given, "-o", tmp_path / "out.npz") == 0
    assert "100.0%" in next(line for line in capsys.readouterr().out.splitlines() if line.startswith("NPU"))
    assert (
        relative_error(list(np.load(tmp_path / "out.npz").values()), unsplit(encoder(), sentences(2, 5)))
        <= 1e-5
    )
    assert command("verify", tmp_path / "plan", "-i", given) == 0


def test_the_command_traces_explains_and_times_phases(profile, tmp_path, capsys):
    onnx.save(detector(), model := tmp_path / "model.onnx")
    np.savez(given := tmp_path / "in.npz", **with_hits(6, 2))
    devices = ["-d", f"{profile},CPU"]
    assert command("run", model, *devices, "-i", given, "--trace", tmp_path / "trace.json") == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "subgraph"]
    assert (
        names == [f"subgraph {at}" for at in range(len(names))]
        and f"in {len(names)} subgraphs" in capsys.readouterr().out
    )
    assert command("explain", model, "head", *devices) == 0
    assert "for each set of shapes" in capsys.readouterr().out
    assert command("bench", model, *devices, "-i", given, "--json") == 0
    assert json.loads(capsys.readouterr().out)["plans"][0]["error"] <= 1e-5
    assert command("plan", model, *devices, "--no-specialize") == 0
    assert "for each set of shapes" not in capsys.readouterr().out
