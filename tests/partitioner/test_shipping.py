"""A compiled plan is stored with its blobs, or exported as one ONNX file, and then needs no compile."""

import dataclasses
import json
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import Device, PartitionerWarning, partition
from partitioner.backend import Refusal
from partitioner.compile.blobs import Maker
from partitioner.frontends.cli import main
from partitioner.model.array_files import read_arrays
from partitioner.storage import manifest
from partitioner.verify.error import relative_error
from runtime.backends.ort.backend import OrtBackend
from runtime.backends.ov.backend import OvBackend
from tests.oracle import A, B, floats, layout, parse, unsplit
from tests.shape_models import NPU, detector, encoder, in_format, sentences, with_hits

X = {"x": floats(2, 64)}


def layers():
    return parse(
        """g (float[2, 64] x, float[64] shift) => (float[2, 64] y, float[2, 64] b, float[1] fixed) {
            a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) d = Sigmoid(c) e = MatMul(d, w) y = Add(e, shift)
            fixed = Neg(one)
        }""",
        w=floats(64, 64) / 8,
        shift=floats(64),
        one=np.float32([1]),
    )


def with_external_weights(model, folder):
    onnx.save(model, folder / "model.onnx", save_as_external_data=True)
    return folder / "model.onnx"


@pytest.fixture
def work(monkeypatch):
    """Lists each question and each compile that reaches a built-in backend."""
    done = []

    def counted(real):
        return lambda self, *arguments: done.append(real.__name__) or real(self, *arguments)

    for backend in (OrtBackend, OvBackend):
        for name in ("query", "compile"):
            monkeypatch.setattr(backend, name, counted(getattr(backend, name)))
    return done


def loaded_without_work(folder, work, model, calls, bound=1e-5):
    work.clear()
    with warnings.catch_warnings(action="error", category=PartitionerWarning):
        compiled = partitioner.load(folder).compile()
        for inputs in calls:
            assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= bound
    assert work == []
    return compiled


def command(*words):
    return main([str(word) for word in words])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("first", ["OV:CPU", "ORT:CPU", "qnn"])
def test_a_compiled_plan_loads_with_no_question_and_no_compile(first, external, request, work, tmp_path):
    first = request.getfixturevalue(first) if first == "qnn" else first
    given = with_external_weights(layers(), tmp_path) if external else layers()
    partition(given, [first, B], affinity={"b": "B"}).compile().save(tmp_path / "plan")
    (tmp_path / "plan").rename(tmp_path / "moved")
    compiled = loaded_without_work(tmp_path / "moved", work, layers(), [X], 5e-3)
    assert layout(compiled.plan) == [first, "B", first]
    compiled.save(tmp_path / "again")
    assert work == []
    loaded_without_work(tmp_path / "again", work, layers(), [X], 5e-3)


def test_external_weights_are_cached_too(work, tmp_path):
    path = with_external_weights(layers(), tmp_path)
    for _ in range(2):
        work.clear()
        compiled = partition(path, "ORT:CPU", cache_dir=tmp_path / "cache").compile()
    assert work == [] and relative_error(compiled(X)[:], unsplit(layers(), X)) <= 1e-5


def test_an_openvino_model_and_the_bodies_of_a_loop_are_stored_compiled(work, tmp_path):
    model = parse(
        """g (float[2, 64] x, int64 n) => (float[2, 64] y) {
            y = Loop<body = b (int64 i, bool c, float[2, 64] v) => (bool d, float[2, 64] t) {
                d = Identity(c) m = MatMul(v, w) t = Tanh(m)
            }>(n, , x)
        }""",
        w=floats(64, 64) / 8,
    )
    partition(model, [A, B], affinity={"t": "B"}).compile().save(tmp_path / "loop")
    assert "B" in layout(loaded_without_work(tmp_path / "loop", work, model, [{**X, "n": np.array(3)}]).plan)
    plain = parse("g (float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }", w=floats(64, 64))
    partition(in_format(plain, True)[0], "OV:CPU").compile().save(tmp_path / "native")
    loaded_without_work(tmp_path / "native", work, plain, [X])


def test_the_search_for_a_failing_node_is_not_repeated(fake, tmp_path):
    compiles = []

    def on_compile(submodel):
        compiles.append(submodel)
        if any(node.op_type == "Tanh" for node in submodel.model.graph.node):
            raise Refusal("no Tanh after all")

    with pytest.warns(PartitionerWarning, match="failed to compile"):
        partition(layers(), [fake("F", on_compile), B], rewrite=False).compile().save(tmp_path)
    compiles.clear()
    assert partitioner.load(tmp_path).compile().plan.affinity["b"] == "B" and not compiles


def edit_blobs(folder, **changes):
    content = manifest.opened((folder / "plan.json").read_bytes())
    content["blobs"] = [blob | changes for blob in content["blobs"]]
    (folder / "plan.json").write_bytes(manifest.sealed(content))
    return content


@pytest.mark.parametrize("device", ["OV:CPU", "ORT:CPU"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": "0.1"}, "by version 0.1"),
        ({"hardware": "Z80"}, "compiled for Z80"),
        ({}, "fails to load"),
    ],
)
def test_a_blob_that_does_not_fit_is_compiled_again_with_a_warning(device, changes, words, work, tmp_path):
    partition(layers(), device).compile().save(tmp_path / "plan")
    weights = next((tmp_path / "plan").glob("weights-*")).name
    edit_blobs(tmp_path / "plan", **(changes or {"file": weights}))
    with pytest.warns(PartitionerWarning, match=f"code for {device} does not fit: .*{words}"):
        compiled = partitioner.load(tmp_path / "plan").compile()
    assert relative_error(compiled(X)[:], unsplit(layers(), X)) <= 1e-5
    compiled.save(tmp_path / "mended")
    loaded_without_work(tmp_path / "mended", work, layers(), [X])


def test_what_a_simulator_compiled_suits_the_real_npu(qnn):
    simulator = partition(layers(), [qnn, B]).problem.targets[0].capabilities
    real = dataclasses.replace(simulator, simulated=False, hardware="Hexagon")
    assert Maker.of(simulator).misfit(Maker.of(real)) is None
    assert "Hexagon" in Maker.of(real).misfit(Maker.of(dataclasses.replace(real, hardware="another")))


def test_a_device_without_a_compiled_form_is_named(webgpu, tmp_path):
    with pytest.warns(PartitionerWarning, match="ORT:WEBGPU gives no compiled form"):
        partition(layers(), [webgpu, B]).compile().save(tmp_path)
    assert relative_error(partitioner.load(tmp_path).compile()(X)[:], unsplit(layers(), X)) <= 1e-5


@pytest.mark.parametrize("native", [False, True])
def test_buckets_and_phases_are_stored_compiled_and_other_shapes_still_run(native, work, tmp_path):
    plan = partition(
        *in_format(encoder(), native), shapes={"ids": [2, -1], "mask": [2, -1]}, buckets={"ids:1": [4, 8]}
    )
    plan.compile(ahead=True).save(tmp_path / "buckets")
    loaded_without_work(tmp_path / "buckets", work, encoder(), [sentences(2, 3)]).save(tmp_path / "again")
    loaded_without_work(tmp_path / "again", work, encoder(), [sentences(2, 3), sentences(2, 7)])

    compiled = partition(*in_format(detector(), native)).compile()
    compiled(with_hits(6, 2))
    compiled.save(tmp_path / "phases")
    loaded = loaded_without_work(tmp_path / "phases", work, detector(), [with_hits(6, 2)])
    for inputs in (with_hits(6, 3), with_hits(4, 1)):
        assert relative_error(loaded(inputs)[:], unsplit(detector(), inputs)) <= 1e-5


def test_saving_the_plan_alone_drops_the_blobs_and_a_loaded_plan_survives_that(tmp_path):
    partition(layers(), "ORT:CPU").compile().save(tmp_path)
    loaded = partitioner.load(tmp_path)
    loaded.save(tmp_path)
    assert not list(tmp_path.glob("blob-*")) and "blobs" not in json.loads(
        (tmp_path / "plan.json").read_text()
    )
    with pytest.warns(PartitionerWarning, match="fails to load"):
        assert relative_error(loaded.compile()(X)[:], unsplit(layers(), X)) <= 1e-5


def test_the_command_compiles_each_subgraph_once(qnn, work, tmp_path):
    onnx.save(layers(), model := tmp_path / "model.onnx")
    assert (
        command("compile", model, "-d", f"{qnn},ORT:CPU", "--pin", "b=ORT:CPU", "-o", tmp_path / "plan") == 0
    )
    assert work.count("compile") == 3
    loaded_without_work(tmp_path / "plan", work, layers(), [X], 5e-3)


def test_the_command_needs_to_know_the_shapes(work, tmp_path, capsys):
    onnx.save(encoder(), model := tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **sentences(2, 5))
    words = ["compile", model, "-d", "OV:CPU", "--specialize", "-o", tmp_path / "plan"]
    assert command(*words) == 2 and "say which" in capsys.readouterr().err
    assert command(*words, "-i", tmp_path / "in.npz") == 0
    loaded_without_work(tmp_path / "plan", work, encoder(), [sentences(2, 5, seed=1)])


STOCK = """
import sys, numpy, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
devices = [each for each in ort.get_ep_devices() if each.ep_name == qnn.get_ep_name()]
options.add_provider_for_devices(devices[:1], {"backend_path": qnn.get_qnn_htp_path()})
session = ort.InferenceSession(sys.argv[1], options)
names = [output.name for output in session.get_outputs()]
numpy.savez(sys.argv[3], **dict(zip(names, session.run(None, dict(numpy.load(sys.argv[2]))))))
parts = session.get_provider_graph_assignment_info()
print(sorted(f"{part.ep_name[:3]} {node.op_type}" for part in parts for node in part.get_nodes()))
assert "partitioner" not in sys.modules"""


@pytest.mark.parametrize("from_a_folder", [False, True])
def test_stock_onnx_runtime_runs_an_export_with_the_same_placement(from_a_folder, qnn, tmp_path):
    given = [with_external_weights(layers(), tmp_path), "-d", f"{qnn},ORT:CPU", "--pin", "c=ORT:CPU"]
    if from_a_folder:
        assert command("compile", *given, "-o", tmp_path / "plan") == 0
        given = [tmp_path / "plan"]
    files = [tmp_path / "out" / "one.onnx", tmp_path / "in.npz", tmp_path / "out.npz"]
    assert command("export", *given, "-o", files[0]) == 0
    assert [path.name for path in files[0].parent.iterdir()] == ["one.onnx"]
    np.savez(files[1], **X)
    done = subprocess.run([sys.executable, "-c", STOCK, *files], capture_output=True, text=True, timeout=120)
    assert "['CPU MatMul', 'QNN EPContext', 'QNN EPContext']" in done.stdout, done.stderr
    got, planned = list(read_arrays(files[2]).values()), partition(layers(), [qnn, B], affinity={"c": "B"})
    assert relative_error(got, planned.compile()(X)[:]) <= 1e-6
    assert relative_error(got, unsplit(layers(), X)) <= 1e-2


def test_an_export_keeps_half_precision_and_stores_a_shared_weight_once(tmp_path):
    onnx.save(layers(), model := tmp_path / "model.onnx")
    (profile := tmp_path / "half.toml").write_text('name = "H"\nbackend = "ORT:CPU"\nprecision = "fp16"\n')
    flags = ["-d", f"{profile},ORT:CPU", "--pin", "c=ORT:CPU"]
    assert command("export", model, *flags, "-o", tmp_path / "one.onnx") == 0
    onnx.checker.check_model(exported := onnx.load(tmp_path / "one.onnx"), full_check=True)
    half = Device("H", "ORT:CPU", precision="fp16")
    planned = partition(layers(), [half, "ORT:CPU"], affinity={"c": "ORT:CPU"}).compile()(X)[:]
    assert relative_error(unsplit(exported, X), planned) <= 2e-3
    assert sorted(each.data_type for each in exported.graph.initializer if each.dims == [64, 64]) == [1, 10]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-d", "OV:CPU"], "OV:CPU is no device of ONNX Runtime"),
        (["-d", "ORT:CPU", "--specialize"], "planned for each shape"),
        (["-d", "ORT:WEBGPU,ORT:CPU"], "ORT:WEBGPU gives no EPContext model"),
    ],
)
def test_other_plans_are_refused_with_the_reason(flags, words, request, tmp_path, capsys):
    if "WEBGPU" in flags[1]:
        request.getfixturevalue("webgpu")
    onnx.save(encoder(), model := tmp_path / "model.onnx")
    assert command("export", model, *flags, "-o", tmp_path / "one.onnx") == 2
    assert words in capsys.readouterr().err and not (tmp_path / "one.onnx").exists()
    assert command("export", model, "-d", "ORT:CPU", "-o", model) == 2


def cached(seed, folder, **arguments):
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=floats(64, 64, seed=seed))
    compiled = partition(model, [NPU, "ORT:CPU"], cache_dir=folder, **arguments).compile()
    assert relative_error(compiled(X)[:], unsplit(model, X)) <= 1e-5


def bytes_in(folder):
    return sum(
        path.stat().st_size for path in folder.rglob("*-*") if path.is_file() and "limit" not in path.name
    )


def test_the_cache_evicts_what_was_used_longest_ago(work, tmp_path):
    assert command("cache", tmp_path, "--limit", "60KiB") == 0
    for seed in (0, 1, 2, 0, 3, 0, 4):
        cached(seed, tmp_path, specialize=False)
        assert bytes_in(tmp_path) <= 60 * 1024
    for seed, compiles in ((0, 0), (4, 0), (1, 1)):
        work.clear()
        cached(seed, tmp_path, specialize=False)
        assert work.count("compile") == compiles
    assert command("cache", tmp_path, "--limit", "8KiB") == 0 and bytes_in(tmp_path) <= 8 * 1024
    with pytest.warns(PartitionerWarning, match="limited to 8.0 KiB"):
        cached(5, tmp_path, specialize=False)


def test_clearing_the_cache_touches_nothing_else(tmp_path, capsys):
    cached(0, tmp_path)
    cached(0, tmp_path, specialize=False)
    (tmp_path / "notes").mkdir()
    mine = [tmp_path / "plan-b.txt", tmp_path / "notes" / f"blob-{'0' * 32}"]
    for path in mine:
        path.write_text("mine")
    assert command("cache", tmp_path) == 0
    assert next(line for line in capsys.readouterr().out.splitlines() if "Plans" in line).split()[1] == "3"
    assert (
        command("cache", tmp_path, "--clear") == 0
        and "0 B of its limit of 10.0 GiB" in capsys.readouterr().out
    )
    assert sorted(tmp_path.rglob("*")) == sorted([*mine, tmp_path / "notes"])
    assert command("cache", tmp_path / "absent") == command("cache", tmp_path, "--limit", "much") == 2
