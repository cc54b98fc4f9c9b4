"""Turns ONNX Runtime's providers into devices, and a plan's devices back into providers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

from ...core.device import Device
from ...core.errors import DeviceError, warn
from ...core.plan import PlanData
from ...devices import DeviceList, canonical, resolve_devices
from ...devices.names import entries
from .options import Wishes

Providers = dict[str, dict[str, str]]
"""The options of each provider, by priority."""

_CPU, _SUFFIX = "CPUExecutionProvider", "ExecutionProvider"
_RUNS_NO_NODE = "AzureExecutionProvider"
_CAPTURE = ("enable_cuda_graph", "enableGraphCapture", "trt_cuda_graph_enable")


class _AnyName(list[str]):
    """Stands for the available providers, since it is planning that reports a missing device."""

    def __contains__(self, name: object) -> bool:
        return True


def read_providers(providers: Any, provider_options: Any, wishes: Wishes) -> Providers:
    """Check the two arguments as ONNX Runtime does, and end the list with the CPU."""
    found = dict(
        zip(*check_and_normalize_provider_args(providers, provider_options, _AnyName()), strict=True)
    )
    if found and wishes.providers:
        warn("Both the arguments and sess_options name providers. Those of the arguments are used.")
    found = found or dict(wishes.providers)
    found.pop(_RUNS_NO_NODE, None)
    found.setdefault(_CPU, {})
    if not wishes.cpu_fallback and len(found) > 1:
        del found[_CPU]
    return found


def devices_for(providers: Providers, devices: DeviceList | None, wishes: Wishes) -> list[str | Device]:
    """Return `devices`, or else those of `providers`, with the options that each of them is given."""
    own: dict[str | Device, dict[str, str]] = {}
    for name, given in providers.items():
        for device, options in _as_devices(name, given):
            own.setdefault(device, options)
    found: dict[str, str | Device] = {}
    for entry in own if devices is None else entries(devices):
        options = own.get(canonical(entry) if isinstance(entry, str) else entry, {})
        for device in _with_options(entry, options, wishes):
            name = canonical(device) if isinstance(device, str) else device.name
            found.setdefault(name, device)
    return list(found.values())


def providers_of(plan: PlanData, providers: Providers) -> Providers:
    """Return a plan's devices, each under the name of its provider if it was asked for by that name."""
    asked = {
        _device_name(n, options): (n, options) for n, options in providers.items() if n.endswith(_SUFFIX)
    }
    asked["ORT:CPU"] = _CPU, {}
    return dict(asked.get(device.name, (device.name, {})) for device in plan.devices)


def _device_name(provider: str, options: Mapping[str, str]) -> str:
    number = options.get("device_id", "0") if provider != _CPU else "0"
    return canonical(provider) + ("" if number == "0" else f".{number}")


def _as_devices(name: str, options: Mapping[str, str]) -> Iterator[tuple[str | Device, dict[str, str]]]:
    """Yield the devices that one entry of `providers` means, each with its options."""
    if not name.endswith(_SUFFIX):
        yield from ((canonical(e) if isinstance(e, str) else e, dict(options)) for e in entries(name))
    elif name == _CPU:  # ONNX Runtime reads no option of this provider.
        yield "ORT:CPU", {}
    else:
        for key in _CAPTURE:
            if options.get(key, "0").lower() not in ("0", "false"):
                warn(f"The option {key!r} of {name} has no effect, since subgraphs have no fixed buffers.")
        kept = {key: value for key, value in options.items() if key not in ("device_id", *_CAPTURE)}
        yield _device_name(name, options), kept


def _with_options(entry: str | Device, options: Mapping[str, str], wishes: Wishes) -> Sequence[str | Device]:
    if not options and not wishes.for_subgraphs:
        return [entry]
    described = [entry] if isinstance(entry, Device) else [Device(name, name) for name in _resolved(entry)]
    given = [options, *[{}] * len(described)]  # Of the two devices that `CPU` means, the first gets them.
    return [
        replace(device, options={**_for_backend(device.backend, wishes), **(device.options or {}), **own})
        for device, own in zip(described, given, strict=False)
    ]


def _resolved(typed: str) -> list[str]:
    """Return the full names that a name such as `CPU` means here, or that name if the device is missing."""
    if ":" not in (name := canonical(typed)):
        with suppress(DeviceError):
            return [target.name for target in resolve_devices(name, "onnx", strict=True)[0]]
    return [name]


def _for_backend(backend: str, wishes: Wishes) -> dict[str, Any]:
    name, threads = canonical(backend), wishes.for_subgraphs.get("intra_op_num_threads")
    if name.startswith("ORT:"):
        return wishes.for_subgraphs
    return {"INFERENCE_NUM_THREADS": threads} if threads and name in ("CPU", "OV:CPU") else {}
