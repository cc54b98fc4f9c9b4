"""What partitioner's `InferenceSession` adds to ONNX Runtime's, and what it says that it cannot do."""

import gc
import pickle
import queue
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi import _pybind_state as native

import partitioner
from partitioner import Device, PartitionerWarning
from tests.oracle import floats, layout, parse, unsplit

pytestmark = pytest.mark.filterwarnings("error::partitioner.PartitionerWarning")

MODEL = parse("g (float[n,4] x) => (float[n,4] y) { a = Mul(x, w) b = Erf(a) y = Add(a, b) }", w=floats(4))
FEED = {"x": floats(2, 4)}
NO_ERF = Device("NPU", "ORT:CPU", exclude_ops=["Erf"])


def opened(*arguments, model=MODEL, **keywords):
    return partitioner.InferenceSession(model.SerializeToString(), *arguments, **keywords)


def assert_right(session, feed=FEED, bound=1e-5):
    np.testing.assert_allclose(session.run(None, feed)[0], unsplit(MODEL, feed)[0], atol=bound)


def options_of(session):
    return {target.name: dict(target.options) for target in session.plan.problem.targets}


def test_devices_and_the_arguments_of_partition_are_taken():
    session = opened(devices=[NO_ERF, "CPU"], rewrite=False, affinity={"y": "ORT:CPU"})
    assert layout(session.plan) == ["NPU", "OV:CPU", "ORT:CPU"]
    assert session.get_providers() == ["NPU", "OV:CPU", "CPUExecutionProvider"]
    assert_right(session)


def test_providers_may_be_devices_and_end_with_the_cpu():
    session = opened(None, [("CPU", {"INFERENCE_NUM_THREADS": 1})])
    assert options_of(session) == {"OV:CPU": {"INFERENCE_NUM_THREADS": "1"}, "ORT:CPU": {}}
    assert_right(session)
    session = opened(None, [("ORT:CPU", {"intra_op_num_threads": 1})])
    assert options_of(session) == {"ORT:CPU": {"intra_op_num_threads": "1"}}
    built_in = ["AzureExecutionProvider", "CPUExecutionProvider"]
    assert layout(opened(None, built_in).plan) == ["ORT:CPU"]


@pytest.mark.webgpu
def test_a_provider_gets_its_options_from_the_arguments_or_from_the_session_options():
    name, own = "WebGpuExecutionProvider", {"preferredLayout": "NCHW"}
    session = opened(None, [name], [own])
    assert session.get_provider_options() == {name: own, "CPUExecutionProvider": {}}
    options = ort.SessionOptions()
    options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == name], own)
    for each in (session, opened(options)):
        assert layout(each.plan) == ["ORT:WEBGPU"]
        assert "NCHW" in options_of(each)["ORT:WEBGPU"].values()
        assert_right(each)
    with pytest.warns(PartitionerWarning, match="'enableGraphCapture' .* no effect"):
        assert_right(opened(None, [(name, {"enableGraphCapture": "1"})]))


def test_a_missing_provider_is_a_warning_and_an_unknown_one_an_error():
    with pytest.warns(PartitionerWarning, match=r"'ORT:ROCM.1' is not on this machine") as caught:
        session = opened(None, [("ROCMExecutionProvider", {"device_id": 1})])
    assert caught[0].filename == __file__
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(partitioner.DeviceError, match="Did you mean 'ORT:CUDA'"):
        opened(None, ["CUDDAExecutionProvider"])


def test_set_providers_plans_again_and_a_failure_changes_nothing():
    session = opened(devices="OV:CPU")
    with pytest.raises(partitioner.DeviceError):
        session.set_providers(["NothingExecutionProvider"])
    assert layout(session.plan) == ["OV:CPU"]
    session.set_providers(["CPUExecutionProvider"])
    assert layout(session.plan) == ["ORT:CPU"]
    assert_right(session)


def test_session_options_reach_the_devices_and_stay_as_they_were():
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.execution_mode = 1, ort.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = opened(options, devices="CPU", affinity={"b": "ORT:CPU", "a": "CPU"})
    assert options_of(session) == {
        "OV:CPU": {"INFERENCE_NUM_THREADS": 1},
        "ORT:CPU": {
            "intra_op_num_threads": 1,
            "execution_mode": ort.ExecutionMode.ORT_PARALLEL,
            "session.intra_op.allow_spinning": "0",
        },
    }
    assert options.log_severity_level == ort.SessionOptions().log_severity_level
    assert_right(session)
    assert layout(pickle.loads(pickle.dumps(session.plan))) == layout(session.plan)


def test_the_cpu_can_be_kept_out():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(native.Fail, match="Det") as caught:
        opened(options, ["OV:CPU"], model=parse("g (float[5,5] x) => (float y) { y = Det(x) }"))
    assert isinstance(caught.value, partitioner.UnsupportedError)


def test_options_that_would_write_the_whole_model_are_reported_and_write_nothing(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(tmp_path / "context.onnx"))
    with pytest.warns(PartitionerWarning, match="'optimized_model_filepath', .*'ep.context_enable'"):
        assert_right(opened(options))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "add",
    [
        lambda options, weight: options.add_initializer("w", weight),
        lambda options, weight: options.add_external_initializers(["w"], [weight]),
        lambda options, weight: options.add_external_initializers_from_files_in_memory(["w"], [b"1234"], [4]),
    ],
)
def test_weights_in_the_session_options_are_refused(add):
    options, weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(floats(4, seed=5))
    add(options, weight)
    with pytest.raises(partitioner.OptionError, match="Weights belong in the model"):
        opened(options)


def test_a_model_in_the_runtimes_own_format_is_refused(tmp_path):
    options, path = ort.SessionOptions(), tmp_path / "model.ort"
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    ort.InferenceSession(MODEL.SerializeToString(), options)
    for source in (path, path.read_bytes()):
        with pytest.raises(native.NotImplemented, match="ort format"):
            partitioner.InferenceSession(source)


def run_with_an_entry():
    how = ort.RunOptions()
    how.add_run_config_entry("qnn.perf_mode", "burst")
    opened().run(None, FEED, how)


@pytest.mark.parametrize(
    "call",
    [
        lambda: opened(device="CPU"),
        lambda: opened(disabled_optimizers=["ConstantFolding"]),
        lambda: opened(read_config_from_model=1),
        lambda: opened().enable_fallback(),
        lambda: opened().set_ep_dynamic_options({"ep.dynamic.workload_type": "Efficient"}),
        lambda: opened().set_tuning_results([{"ep": "CUDAExecutionProvider"}]),
        run_with_an_entry,
    ],
)
def test_what_has_no_effect_is_said(call):
    with pytest.warns(PartitionerWarning, match="no effect"):
        call()


def test_values_that_cannot_be_handed_over_are_refused():
    session = opened(model=parse("g (float[2] x) => (string[2] y) { y = Cast<to = 8>(x) }"))
    with pytest.raises(native.NotImplemented, match=r"Fetch it with run\(\)"):
        session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(floats(2))})
    with pytest.raises(native.NotImplemented, match="Use the device 'cpu'"):
        opened().io_binding().bind_output("y", "cuda")


def test_a_fixed_input_may_still_be_given_its_value():
    model = parse("g (float[2] x, float gain) => (float[2] y) { y = Mul(x, gain) }")
    session, x = opened(model=model, constants={"gain": 0.1}), floats(2)
    assert [each.name for each in session.get_inputs()] == ["x"]
    for feed in ({"x": x}, {"x": x, "gain": np.array(0.1, np.float32)}):
        np.testing.assert_allclose(session.run(None, feed)[0], x * 0.1)
    with pytest.raises(native.InvalidArgument, match=r"fixed to 0\.1"):
        session.run(None, {"x": x, "gain": np.array(2, np.float32)})


def test_the_plan_is_that_of_the_latest_call_and_threads_may_share_a_session():
    session = opened(devices=[Device("NPU", "ORT:CPU", static_shapes=True), "ORT:CPU"])
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda seed: assert_right(session, {"x": floats(1 + seed % 3, 4, seed=seed)}), range(24))
        )
    assert_right(session, {"x": floats(5, 4)})
    assert (layout(session.plan), session.plan.types["y"].shape) == (["NPU"], (5, 4))


def test_an_error_is_of_both_kinds_and_can_be_pickled():
    with pytest.raises(partitioner.InputError) as caught:
        opened().run(None, {"x": floats(3)})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, native.InvalidArgument)
    assert (type(copy), copy.args) == (type(caught.value), caught.value.args)


def test_an_error_in_a_callback_is_shown(monkeypatch):
    shown = queue.Queue()
    monkeypatch.setattr("sys.excepthook", lambda kind, *_: shown.put(kind))
    opened().run_async(None, FEED, lambda *_: 1 / 0, None)
    assert shown.get(timeout=60) is ZeroDivisionError


def test_a_dropped_session_is_freed_and_writes_its_profile(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = opened(options)
    session.run(None, FEED)
    session.io_binding()
    reference = weakref.ref(session._sess.compiled)
    del session
    gc.collect()
    assert reference() is None
    assert ["model_run" in path.read_text() for path in tmp_path.iterdir()] == [True]
