"""The optional test devices. A test that needs one skips where it is absent, but fails in CI."""

import functools
import os

import pytest

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import runtime

OPTIONAL_DEVICES = {"webgpu": "ORT:WEBGPU", "qnn": "ORT:QNN"}


@functools.cache
def _why_absent(device: str) -> str | None:
    try:
        runtime.open_backend(device)
    except runtime.Unavailable as error:
        return str(error)
    return None


def _require(device: str) -> str:
    if reason := _why_absent(device):
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{device} must run in CI: {reason}", pytrace=False)
        pytest.skip(f"{device} is absent (tools/test sets it up): {reason}")
    return device


def pytest_configure(config):
    for marker, device in OPTIONAL_DEVICES.items():
        config.addinivalue_line("markers", f"{marker}: needs {device}")


def pytest_runtest_setup(item):
    """A test needs a device if it has the device's marker, or the device's name as a parameter."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    for marker, device in OPTIONAL_DEVICES.items():
        if item.get_closest_marker(marker) or device in [p for p in parameters if isinstance(p, str)]:
            _require(device)


@pytest.fixture
def webgpu():
    return _require("ORT:WEBGPU")


@pytest.fixture
def qnn():
    return _require("ORT:QNN")
