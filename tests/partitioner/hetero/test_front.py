"""What the front does beyond HETERO, or where HETERO fails."""

import re
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import partitioner
from partitioner.frontends.hetero.compiled import CompiledModel
from partitioner.frontends.hetero.state import VariableState
from partitioner.verify.error import relative_error
from tests.models import model_path, sample_inputs
from tests.openvino_models import (
    DEVICE,
    EXACT,
    accumulator,
    decoder,
    labelled,
    named,
    two_in_two_out,
    with_second_cpu,
)
from tests.oracle import floats, parse, unsplit
from tools.benchmark.cases import LABELS, labelled_model

X = floats(2, 4)


@pytest.fixture
def core():
    return with_second_cpu(partitioner.Core())


def test_every_public_member_is_served_and_listed(core):
    compiled = core.compile_model(two_in_two_out(), DEVICE)
    pairs = {
        "Core": (ov.Core, core),
        "CompiledModel": (ov.CompiledModel, compiled),
        "InferRequest": (ov.InferRequest, compiled.create_infer_request()),
        "AsyncInferQueue": (ov.AsyncInferQueue, partitioner.AsyncInferQueue(compiled)),
        "VariableState": (
            ov._pyopenvino.VariableState,
            core.compile_model(accumulator(), DEVICE).query_state()[0],
        ),
    }
    assert isinstance(compiled, CompiledModel) and isinstance(pairs["VariableState"][1], VariableState)
    page = (Path(__file__).parents[3] / "docs" / "hetero.md").read_text()
    for title, (theirs, ours) in pairs.items():
        listed = set(re.findall(r"`(\w+)", page.partition(f"### {title}\n")[2].partition("\n#")[0]))
        members = {name for name in dir(theirs) if not name.startswith("_")}
        assert members <= set(dir(ours)) and members <= listed, title


def test_affinities_may_cover_only_some_nodes(core):
    x = ops.parameter([2, 4], np.float32)
    middle = ops.sigmoid(ops.relu(x), name="m[0]")
    middle.rt_info["affinity"] = "CPU"
    compiled = core.compile_model(ov.Model([ops.abs(middle, name="m0")], [x]), DEVICE, EXACT)
    assert [subgraph.device for subgraph in compiled.plan.subgraphs] == ["OV:XCPU", "OV:CPU", "OV:XCPU"]


def test_variables_across_subgraphs_for_each_request_apart(core):
    def play(compiled):
        first, second, seen = compiled.create_infer_request(), compiled.create_infer_request(), []
        for step in range(3):
            seen += [first.infer([floats(2, seed=step)])[0], second.infer([np.ones(2, np.float32)])[0]]
        (state,) = first.query_state()
        assert state.name == "total"
        seen.append(state.state.data.copy())
        first.reset_state()
        seen += [first.infer([floats(2)])[0], second.infer([floats(2)])[0]]
        state.state = ov.Tensor(np.float32([5, 6]))
        seen.append(first.infer([floats(2)])[0])
        state.reset()
        return [*seen, first.infer([floats(2)])[0]]

    split = core.compile_model(accumulator(), DEVICE, EXACT)
    assert split.get_property("HETERO_NUMBER_OF_SUBMODELS") == 3
    expected = play(core.compile_model(accumulator(), "CPU", EXACT))
    assert relative_error(play(split), expected) < 1e-5
    assert relative_error(play(core.import_model(split.export_model(), DEVICE)), expected) < 1e-5


def test_a_decoder_with_a_kv_cache_generates_the_same_tokens(core):
    def generate(compiled):
        tokens, fed = [], [[3, 7, 11]]
        for _ in range(20):
            tokens.append(int(compiled(np.int64(fed))[0][0, -1].argmax()))
            fed = [[(tokens[-1] + len(tokens)) % 50]]
        compiled.reset_state()
        return tokens

    split, expected = (
        core.compile_model(decoder(), DEVICE, EXACT),
        generate(core.compile_model(decoder(), "CPU", EXACT)),
    )
    assert len(split.plan.subgraphs) > 2 and len(set(expected)) > 3
    assert generate(split) == expected and generate(split) == expected


def test_an_exception_in_the_queue_reaches_the_caller_and_hangs_nothing(core):
    x, shape = ops.parameter([4], np.float32), ops.parameter([2], np.int32)
    model = labelled(ov.Model([ops.reshape(ops.relu(x), shape, False)], [x, shape]), ["Reshape"])
    jobs, done = partitioner.AsyncInferQueue(core.compile_model(model, DEVICE), 2), []
    jobs.set_callback(lambda request, number: done.append(1 // number))
    for dims, number, error in (([3, 3], 1, partitioner.RunError), ([2, 2], 0, ZeroDivisionError)):
        jobs.start_async([floats(4), np.int32(dims)], number)
        with pytest.raises(error):
            jobs.wait_all()
    with pytest.raises(partitioner.InputError):
        jobs.start_async([floats(5), np.int32([2, 2])], 1)
    for _ in range(5):
        jobs.start_async([floats(4), np.int32([1, 4])], 1)
    jobs.wait_all()
    assert done == [1] * 5


def test_cancel_and_a_busy_request(core, monkeypatch):
    from runtime.backends.ov.executable import OvExecutable

    request = core.compile_model(two_in_two_out(-1), DEVICE).create_infer_request()
    go, run = threading.Event(), OvExecutable.run
    monkeypatch.setattr(OvExecutable, "run", lambda self, inputs: go.wait(10) and run(self, inputs))
    request.start_async([X, X])
    assert not request.wait_for(10)
    with pytest.raises(RuntimeError, match="busy"):
        request.infer([X, X])
    request.cancel()
    go.set()
    with pytest.raises(RuntimeError, match="canceled"):
        request.wait()
    assert request.infer([X, X])[0].shape == (2, 4)


def test_release_memory_frees_the_buffers_between_subgraphs(core):
    x, given = ops.parameter([1000, 1000], np.float32), floats(1000, 1000)
    model = labelled(ov.Model([ops.tanh(ops.abs(ops.tanh(x)))], [x]), ["Abs"])
    compiled = core.compile_model(model, DEVICE, EXACT)
    compiled.release_memory()
    tracemalloc.start()
    try:
        first = compiled(given)[0]
        held = tracemalloc.get_traced_memory()[0]
        compiled.release_memory()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held - left >= 2 * given.nbytes and left < 1.1 * first.nbytes
    assert np.array_equal(compiled(given)[0], first)


def test_release_memory_keeps_the_variables(core):
    split, whole = (core.compile_model(accumulator(), device, EXACT) for device in (DEVICE, "CPU"))
    for step in range(3):
        assert relative_error(split(floats(2, seed=step))[0], whole(floats(2, seed=step))[0]) < 1e-5
        split.release_memory()


def test_an_output_tensor_that_cannot_serve_is_named(core):
    request = core.compile_model(two_in_two_out(-1), DEVICE).create_infer_request()
    with pytest.raises(partitioner.InputError, match=r"'middle' needs an openvino\.Tensor, not ndarray"):
        request.set_output_tensors({1: X.copy()})
    request.set_output_tensors({1: ov.Tensor(floats(1, 4), shared_memory=True)})
    with pytest.raises(partitioner.InputError, match=r"'middle' cannot grow from \[1, 4\] to \[2, 4\]"):
        request.infer([X, X])
    assert request.infer([X[:1], X[:1]])[1].shape == (1, 4)


def test_openvinos_own_queue_refuses_our_model(core):
    with pytest.raises(TypeError):
        ov.AsyncInferQueue(core.compile_model(two_in_two_out(), DEVICE), 2)


@pytest.mark.parametrize("first", ["ORT:CPU", "ORT:WEBGPU"])
def test_an_onnx_path_may_use_onnx_runtime(core, first, tmp_path):
    model = parse(
        "g (float[2,4] x, float[4] d) => (float[2,4] y) { a = Add(x, d) y = Hardmax(a) }", d=floats(4)
    )
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    compiled = partitioner.compile_model(path, f"HETERO:{first},CPU", {"PERF_COUNT": True})
    assert relative_error(compiled(X)["y"], unsplit(model, {"x": X})[0]) == 0
    assert (
        compiled.get_property("EXECUTION_DEVICES")[0] == first
        and len(compiled.get_runtime_model().outputs) == 1
    )
    assert core.import_model(compiled.export_model(), "HETERO")(X)[0].shape == (2, 4)
    with pytest.raises(partitioner.DeviceError, match="Pass the ONNX file"):
        core.compile_model(core.read_model(path), f"HETERO:{first},CPU")


def test_visualize_writes_both_dot_files_into_the_working_folder(core, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENVINO_HETERO_VISUALIZE", "1")
    (model := two_in_two_out()).set_friendly_name("../m")
    core.compile_model(model, DEVICE)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "hetero_affinity____m.dot",
        "hetero_subgraphs____m.dot",
    ]


def test_cache_dir_as_a_property_or_on_the_core(core, tmp_path):
    first = core.compile_model(two_in_two_out(), DEVICE, {**EXACT, "CACHE_DIR": str(tmp_path)})
    core.set_property({ov.properties.cache_dir: str(tmp_path)})
    second, other = (core.compile_model(two_in_two_out(seed=seed), DEVICE, EXACT) for seed in (0, 1))
    assert [each.get_property("LOADED_FROM_CACHE") for each in (first, second, other)] == [False, True, False]
    assert relative_error(second([X, X]).to_tuple(), first([X, X]).to_tuple()) == 0


def test_pipeline_parallel_fills_devices_by_memory(core):
    x = value = ops.parameter([1, 64], np.float32)
    for seed in range(4):
        value = ops.tanh(ops.matmul(value, floats(64, 64, seed=seed) / 8, False, False))
    model = ov.Model([value], [x])
    config = {**EXACT, "DEVICE_PROPERTIES": {"XCPU": {"MEMORY_BUDGET": "40 KiB"}}}
    assert core.compile_model(model, DEVICE, config).get_property("EXECUTION_DEVICES") == ["XCPU"]
    hint = ov.properties.hint
    for policy in ("PIPELINE_PARALLEL", {hint.ModelDistributionPolicy.PIPELINE_PARALLEL}):
        compiled = core.compile_model(model, DEVICE, {**config, hint.model_distribution_policy: policy})
        assert compiled.get_property("EXECUTION_DEVICES") == ["XCPU", "CPU"]
    assert (
        relative_error(compiled(floats(1, 64))[0], core.compile_model(model, "CPU", EXACT)(floats(1, 64))[0])
        < 1e-5
    )


def test_a_mistyped_property_is_named(core):
    with pytest.raises(partitioner.OptionError, match="Did you mean 'NUM_STREAMS'"):
        core.compile_model(two_in_two_out(), DEVICE, {"NUM_STREAM": 1})


@pytest.mark.parametrize("dtype", [ov.Type.bf16, ov.Type.f16, ov.Type.boolean, ov.Type.u8])
def test_element_types_are_shown_as_openvino_shows_them(core, dtype):
    x = named(ops.parameter([4], np.float32), "x")
    model = labelled(ov.Model([ops.convert(ops.abs(x), dtype)], [x]), ["Convert"])
    ours, theirs = (
        core.compile_model(model, name, EXACT)(np.float32([0, 1, 2, 3]))[0] for name in (DEVICE, "CPU")
    )
    assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "static", "labels", "minimum"),
    [
        ("minilm", True, "layout", 25),
        ("minilm", True, "nonlinear", 77),
        ("minilm", False, "data", 29),
        ("minilm", False, "layout", 51),
        ("ppocr", True, "layout", 15),
        ("piper", False, "data", 194),
    ],
)
def test_real_models_in_the_fewest_submodels(core, name, static, labels, minimum):
    inputs = sample_inputs(name, length=64 if static else 12)
    model = labelled_model(core, model_path(name), inputs if static else None, LABELS[labels])
    compiled = core.compile_model(model, DEVICE, EXACT)
    assert minimum / 2 < compiled.get_property("HETERO_NUMBER_OF_SUBMODELS") <= minimum
    assert relative_error(list(compiled(inputs).values()), unsplit(model_path(name), inputs)) < 1e-3
