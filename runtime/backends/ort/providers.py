"""Finds ONNX Runtime's providers, built in or from plugin packages, with their hardware and options."""

import importlib
import importlib.metadata
import os
import pkgutil
import platform
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import onnxruntime as ort

from affinity.defects import Defect

from ...contract import Capabilities, Unavailable
from ...messages import captured_output, plain_words

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_GPUS = ("CUDA", "DML", "MIGRAPHX", "NVTENSORRTRTX", "ROCM", "TENSORRT", "WEBGPU")
_NPUS = ("CANN", "COREML", "NNAPI", "QNN", "RKNPU", "VITISAI", "VSINPU")
_WITH_DEVICE_ID = ("CANN", "CUDA", "DML", "MIGRAPHX", "NVTENSORRTRTX", "ROCM", "TENSORRT")
_MEMORIES = {"CUDA": "cuda", "TENSORRT": "cuda", "WEBGPU": "webgpu"}
_WITH_CONTEXT = ("QNN",)
_COMPILERS = (*_NPUS, "MIGRAPHX", "NVTENSORRTRTX", "OPENVINO", "TENSORRT")
"""The providers that compile a whole subgraph, and have no kernels for single nodes."""
_PACKAGES = {"CUDA": "onnxruntime-gpu", "QNN": "onnxruntime-qnn", "WEBGPU": "onnxruntime-ep-webgpu"}
_registering = threading.Lock()
_load_errors: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Provider:
    """One device of one provider. `ep_device` is set for a plugin provider, which is not chosen by name."""

    name: str
    options: dict[str, str]
    capabilities: Capabilities
    ep_device: Any = None

    @property
    def own_memory(self) -> tuple[str, int] | None:
        """The memory in which values can stay between two subgraphs, as `IOBinding` names it, or None."""
        kind = _MEMORIES.get(short_name(self.name))
        return (kind, int(self.capabilities.name.partition(".")[2] or 0)) if kind else None

    @property
    def question_options(self) -> dict[str, Any]:
        """The session options with which the provider says what it takes, and compiles none of it.

        ONNX Runtime only assigns nodes when it saves a model in its own format. It then leaves out the change
        of layout, after which a provider may still refuse a Conv, a pool or a Resize.
        """
        if short_name(self.name) != "QNN":
            return {}
        return {"optimized_model_filepath": os.devnull, "session.save_model_format": "ORT"}

    def export_options(self, path: str) -> dict[str, Any]:
        """Return the session options that write the compiled model to `path`, if the provider has any."""
        if self.name == CPU:
            return {"optimized_model_filepath": path}
        if short_name(self.name) in _WITH_CONTEXT:
            return {"ep.context_enable": 1, "ep.context_embed_mode": 1, "ep.context_file_path": path}
        return {}


def short_name(provider: str) -> str:
    return provider.removesuffix(_SUFFIX).upper()


def known() -> list[str]:
    """Return the short names of all providers that the installed packages know, present or not."""
    listed = [*ort.get_all_providers(), *_plugins(), *(device.ep_name for device in ort.get_ep_devices())]
    return [short_name(provider) for provider in listed]


def present() -> list[str]:
    """Return the devices that are listed on this machine, each instance apart. Some may fail to load."""
    for provider in _plugins():
        _register(provider)
    found = []
    for provider in dict.fromkeys([CPU, *ort.get_available_providers(), *_plugins()]):
        name, instances = short_name(provider), len(_ep_devices(provider))
        found.extend([f"{name}.{number}" for number in range(instances)] if instances > 1 else [name])
    return found


def find(device: str, options: dict[str, Any], allow_low_precision: bool) -> Provider:
    """Return the provider for a name such as `CUDA.1`, with the user's `options` over those it needs."""
    name, dot, instance = device.partition(".")
    if dot and not instance.isdecimal():
        raise Unavailable(f"{instance!r} is not the number of a device")
    number = int(instance or 0)
    provider = _full_name(name)
    devices = _ep_devices(provider)
    plugin = any("library_path" in each.ep_metadata for each in devices)
    by_id = not plugin and name in _WITH_DEVICE_ID
    if number and not by_id and number >= len(devices):
        raise Unavailable(f"{provider} has no device {number} on this machine")
    chosen = devices[number] if number < len(devices) else None
    kind = "GPU" if name in _GPUS else "NPU" if name in _NPUS else "CPU"
    found_kind = chosen.device.type.name if chosen else kind
    simulated = kind != "CPU" and found_kind == "CPU"
    needed = _needed_options(name, provider, found_kind, allow_low_precision) | (
        {"device_id": number} if by_id else {}
    )
    merged = {key: str(int(v) if isinstance(v, bool) else v) for key, v in (needed | options).items()}
    if "backend_type" in options and "backend_path" not in options:
        merged.pop("backend_path", None)
    capabilities = Capabilities(
        name=f"ORT:{device}",
        kind=kind if simulated else found_kind,
        hardware=_hardware(name, chosen, simulated),
        version=_version(provider),
        formats=("onnx",),
        simulated=simulated,
        float32_as="float16" if _computes_in_half(name, merged) else "float32",
        wide_types=name not in ("COREML", "OPENVINO", "QNN", "WEBGPU"),
        passes_sequences=name in ("CPU", "CUDA"),
        static_shapes=name == "QNN",
        refuses_shape_arithmetic=(kind if simulated else found_kind) != "CPU",
        ask_by_compiling=name in _COMPILERS,
        reference_for=("onnx",) if name == "CPU" else (),
        host_version=ort.__version__,
        defects=_defects(name),
    )
    return Provider(provider, merged, capabilities, chosen if plugin else None)


def _defects(name: str) -> Sequence[Defect]:
    """Return a provider's known defects. Each list is imported only when its provider is opened."""
    if name == "QNN":
        from .defects.qnn import ON_QNN

        return ON_QNN
    if name == "WEBGPU":
        from .defects.webgpu import ON_WEBGPU

        return ON_WEBGPU
    return ()


def _full_name(name: str) -> str:
    if name == "CPU":
        return CPU
    for provider in _plugins():
        if short_name(provider) == name:
            _register(provider)
            if not _ep_devices(provider):
                raise Unavailable(
                    _load_errors.get(provider) or f"{provider} finds no hardware on this machine"
                )
    for provider in [*ort.get_available_providers(), *(device.ep_name for device in ort.get_ep_devices())]:
        if short_name(provider) == name:
            if name in ("CUDA", "TENSORRT"):
                _preload_cuda()
            return provider
    advice = f"; install {_PACKAGES[name]}" if name in _PACKAGES else ""
    raise Unavailable(f"the installed ONNX Runtime has no {name} provider{advice}")


def _needed_options(name: str, provider: str, hardware: str, allow_low_precision: bool) -> dict[str, Any]:
    if name == "CUDA" and not allow_low_precision:
        return {"use_tf32": 0}
    if name != "QNN":
        return {}
    options: dict[str, Any] = {"offload_graph_io_quantization": 0}
    if package := _plugins().get(provider):
        options["backend_path"] = (
            package.get_qnn_gpu_path() if hardware == "GPU" else package.get_qnn_htp_path()
        )
    else:
        options["backend_type"] = "htp"
    if hardware == "CPU":
        # The simulator must be told which chip it stands for, or it accepts nodes that it cannot compile.
        options |= {"soc_model": 60, "htp_arch": 73}
    return options


def _computes_in_half(name: str, options: dict[str, str]) -> bool:
    if name == "QNN":
        return "htp" in (options.get("backend_type") or options.get("backend_path", "")).lower()
    return options.get("trt_fp16_enable", "").lower() in ("1", "true")


def _hardware(name: str, ep_device: Any, simulated: bool) -> str:
    if simulated:
        return "software adapter" if name == "WEBGPU" else "simulator"
    if ep_device is None:
        return name
    device = ep_device.device
    described = device.metadata.get("Description")
    return described or f"{device.vendor} {platform.machine() if name == 'CPU' else device.type.name}".strip()


@cache
def _version(provider: str) -> str:
    if provider != CPU and (package := _plugins().get(provider)):
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(package.__name__)
    return ort.__version__


def _ep_devices(provider: str) -> list[Any]:
    """Return a provider's accelerators, NPUs first, or its other devices if it has no accelerator."""
    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    accelerators = [device for device in devices if device.device.type.name != "CPU"]
    return sorted(accelerators, key=lambda device: device.device.type.name != "NPU") or devices


@cache
def _plugins() -> dict[str, ModuleType]:
    """Return ONNX Runtime's installed plugin packages, by the name of their provider."""
    found = {}
    for name in sorted(module.name for module in pkgutil.iter_modules()):
        if name.startswith("onnxruntime_ep_") or name == "onnxruntime_qnn":
            with suppress(ImportError, AttributeError, OSError):
                package = importlib.import_module(name)
                found[package.get_ep_name()] = package
    return found


def _register(provider: str) -> None:
    with _registering:
        if provider not in _load_errors and not _ep_devices(provider):
            _load_errors[provider] = ""
            try:
                with captured_output():
                    ort.register_execution_provider_library(provider, _plugins()[provider].get_library_path())
            except Exception as error:
                _load_errors[provider] = f"{provider} does not load: {plain_words(error)}"


@cache
def _preload_cuda() -> None:
    """Let the provider find CUDA libraries that pip installed. If they are missing, opening it says so."""
    with captured_output(), suppress(Exception):
        ort.preload_dlls()
