from dataclasses import replace
from types import SimpleNamespace

import msgspec
import openvino as ov
import pytest

import runtime
from partitioner.core.device import Device
from partitioner.core.errors import DeviceError, PartitionerWarning
from partitioner.devices import Backends, available_devices, resolve_devices, targets_named
from partitioner.storage import schema
from partitioner.storage.device_records import device_record, target_of

ABSENT = "ORT:ROCM" if "ORT:ROCM" in runtime.known_devices() else "ORT:CANN"


def resolve(devices, model_format="onnx", strict=False, **more):
    return resolve_devices(devices, model_format, strict=strict, **more)[0]


def names(*args, **more):
    return [target.name for target in resolve(*args, **more)]


@pytest.mark.parametrize(
    "typed",
    [
        ["ORT:CPU", "OV:CPU"],
        "ort:cpu, ov:cpu",
        "\ufeff ORT : cpu ;OpenVINO:CPU,\r\n",
        "HETERO:ORT:CPU,CPU",
        ["CPUExecutionProvider ov:cpu", "OV:CPU"],
        iter(["ORT:CPU", "cpu"]),
    ],
)
def test_lists_as_people_type_them(typed):
    assert names(typed) == ["ORT:CPU", "OV:CPU"]


def test_bare_cpu_is_both_runtimes_for_onnx_only():
    assert names("CPU") == ["OV:CPU", "ORT:CPU"]
    assert names("CPU", "openvino") == ["OV:CPU"]
    assert {"OV:CPU", "ORT:CPU"} <= set(available_devices())


def test_a_profile_path_with_spaces_in_a_list(tmp_path):
    path = tmp_path / "my profiles" / "npu.toml"
    path.parent.mkdir()
    path.write_text('backend = "ort:cpu"')
    assert names(f"{path}, OV:CPU") == names([path, "OV:CPU"]) == ["npu", "OV:CPU"]


def test_a_missing_device_warns_and_is_recorded():
    with pytest.warns(PartitionerWarning, match=ABSENT):
        targets, missing = resolve_devices([ABSENT.lower(), "ORT:CPU"], "onnx", strict=False)
    assert [target.name for target in targets] == ["ORT:CPU"]
    assert list(missing) == [ABSENT]


@pytest.mark.parametrize(
    ("devices", "more", "message"),
    [
        ([ABSENT, "CPU"], {"strict": True}, "A listed device is not on this machine"),
        ([ABSENT], {}, "No listed device is on this machine"),
        (["GPUU", "CPU"], {}, "(?s)Unknown device 'GPUU'. Did you mean 'GPU'.*ORT:CUDA"),
        ("cuda:0", {}, "Did you mean 'ORT:CUDA'"),
        ("GPU.x", {}, "Unknown device"),
        ([Device("a", "ORT:CUP")], {}, "Device 'a' names the unknown backend"),
        ([Device("a", "ORT:CPU"), Device("A", "OV:CPU")], {}, "Two different devices are named"),
        ("ORT:CUDA,CPU", {"model_format": "openvino"}, "Pass the ONNX file"),
        (" , ", {}, "empty"),
        ({"CPU", "GPU"}, {}, "in order of priority"),
        ([0], {}, "not 0"),
    ],
)
def test_lists_that_cannot_be_used(devices, more, message):
    with pytest.raises(DeviceError, match=message):
        resolve(devices, **more)


@pytest.fixture
def machine_with(monkeypatch):
    """Accelerators are faked, since the test machines have none."""

    def install(*devices):
        present = {
            name: runtime.Capabilities(name, "GPU", "", "1", ("onnx",), fake) for name, fake in devices
        }

        def open_backend(name, *args, **more):
            if name not in present:
                raise runtime.Unavailable("absent")
            return SimpleNamespace(capabilities=present[name])

        monkeypatch.setattr(runtime, "open_backend", open_backend)
        monkeypatch.setattr(runtime, "discover", lambda: list(present.values()))

    return install


def test_bare_gpu_is_openvinos_then_a_providers_and_never_a_simulator(machine_with):
    machine_with(("ORT:CUDA", False), ("OV:GPU", False))
    assert names("gpu") == ["OV:GPU"]
    machine_with(("ORT:WEBGPU", True), ("ORT:CUDA", False), ("ORT:CUDA.1", False))
    assert names("gpu, gpu.1") == ["ORT:CUDA", "ORT:CUDA.1"]
    with pytest.raises(DeviceError, match="No listed device"):
        names("gpu", "openvino")
    machine_with(("ORT:WEBGPU", True))
    with pytest.raises(DeviceError, match="No listed device"):
        names("gpu")


@pytest.mark.parametrize(
    ("device", "emulated"),
    [
        ("OV:CPU", False),
        (Device("cpu-without-erf", "OV:CPU", exclude_ops=["Erf"]), False),
        (Device("npu", "OV:CPU"), True),
        (Device("board", "ORT:CPU"), True),
        (Device("board", "ORT:CPU", emulated=False), False),
        (Device("cpu", ABSENT, stand_in="OV:CPU", options={"device_id": 0}, emulated=False), True),
        ("ORT:QNN", True),
    ],
    ids=str,
)
def test_emulated_means_that_other_hardware_does_the_work(device, emulated):
    assert resolve([device])[0].planned().emulated is emulated


def test_pins_find_their_targets():
    targets = resolve([Device("Npu", "OV:CPU"), "cpu"])
    found = {
        typed: [t.name for t in targets_named(typed, targets)] for typed in ("npu", "CPU", "ort:cpu", "GPU")
    }
    assert found == {"npu": ["Npu"], "CPU": ["OV:CPU", "ORT:CPU"], "ort:cpu": ["ORT:CPU"], "GPU": []}


def test_a_target_survives_json_and_opens_only_when_used():
    options = {
        "CPU": {
            "INFERENCE_PRECISION_HINT": ov.Type.f32,
            "PERFORMANCE_HINT": ov.properties.hint.PerformanceMode.LATENCY,
        }
    }
    for target in resolve(["example:edge-npu", "example:small-gpu"], options=options):
        restored = target_of(
            msgspec.json.decode(msgspec.json.encode(device_record(target)), type=schema.Device)
        )
        assert (restored.device, restored.planned()) == (target.device, target.planned())
        assert Backends().of(restored).capabilities == target.capabilities
    elsewhere = target_of(device_record(replace(target, backend_name=ABSENT)))
    with pytest.raises(DeviceError, match=f"'small-gpu' runs on {ABSENT}, which is not on this machine"):
        Backends().of(elsewhere)
