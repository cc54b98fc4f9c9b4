"""Every OpenVINO device."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import openvino as ov

from ...contract import Refusal, Submodel, Traits, Tuning, Unavailable
from ...messages import plain_words
from .executable import OvExecutable
from .read import blamed, check_ports, nodes_behind, read

_KINDS = ("CPU", "GPU", "NPU")
_FLOAT_NAMES = {"f16": "float16", "bf16": "bfloat16"}
_PRECISION, _MODE = "INFERENCE_PRECISION_HINT", "EXECUTION_MODE_HINT"


@cache
def _shared_core() -> ov.Core:
    return ov.Core()


def present_devices(core: ov.Core | None) -> list[str]:
    return list((core or _shared_core()).available_devices)


def known_devices(core: ov.Core | None) -> list[str]:
    return [f"OV:{device}" for device in dict.fromkeys([*_KINDS, *present_devices(core)])]


def open_device(
    device: str, options: dict[str, Any], core: ov.Core | None, own_defaults: bool
) -> "OvBackend":
    core = core or _shared_core()
    # Listing the devices loads every plugin and driver, which a user of the CPU should not wait for.
    if device != "CPU":
        present = present_devices(core)
        if not {device, f"{device}.0", device.removesuffix(".0")}.intersection(present):
            raise Unavailable(f"OpenVINO finds only {', '.join(present)} on this machine")
        device = device if device in present else device.removesuffix(".0")
    try:
        return OvBackend(core, device, options, own_defaults)
    except (RuntimeError, TypeError) as error:
        raise Unavailable(plain_words(error)) from error


class OvBackend:
    """One device of one `openvino.Core`. It takes ONNX and OpenVINO submodels."""

    def __init__(self, core: ov.Core, device: str, options: Mapping[str, Any], own_defaults: bool) -> None:
        self._core, self._device = core, device
        self._properties = frozenset(core.get_property(device, "SUPPORTED_PROPERTIES"))
        kind = next((kind for kind in _KINDS if kind in device), "NPU")
        self._config = dict(options)
        if not own_defaults and kind != "NPU" and _PRECISION not in options and _MODE not in options:
            # ACCURACY keeps each node's own type, and stops the quantising of activations on the fly.
            exact = {_MODE: "ACCURACY"} | ({_PRECISION: "f32"} if kind == "CPU" else {})
            self._config |= {key: value for key, value in exact.items() if key in self._properties}
        if options and not own_defaults:  # A wrong option is the device's fault, not some node's.
            value = ov.opset13.parameter([1], ov.Type.f32)
            core.compile_model(ov.Model([ov.opset13.relu(value)], [value]), device, self._config)
        self.traits = Traits(
            name=f"OV:{device}",
            kind=kind,
            hardware=str(self._property("FULL_DEVICE_NAME") or device).strip(),
            version=ov.__version__.partition("-")[0],
            formats=("onnx", "openvino"),
            float32_as="float16" if kind == "NPU" else self._float32_as(),
            wide_types=False,
            memory=self._property(f"{kind}_DEVICE_TOTAL_MEM_SIZE"),
        )

    def query(self, submodel: Submodel) -> None:
        model, _weights = read(self._core, submodel)
        try:
            claimed = self._core.query_model(model, self._device, self._config)
        except RuntimeError as error:
            raise blamed(error, submodel) from error
        absent = [
            op
            for op in model.get_ops()
            if op.friendly_name not in claimed
            and op.get_type_name() not in ("Constant", "Parameter", "Result")
        ]
        if not absent:
            return
        # The answer also omits what the device optimises away. Only compiling tells the two apart.
        try:
            self._compile(model, submodel, self._config)
        except Refusal as refusal:
            suspects = nodes_behind(absent, submodel)
            if len(suspects) == 1 and not refusal.nodes and not refusal.out_of_memory:
                refusal.nodes = tuple(suspects)
            raise

    def compile(self, submodel: Submodel, tuning: Tuning) -> OvExecutable:
        model, weights = read(self._core, submodel)
        compiled = self._compile(model, submodel, self._tuned(tuning, submodel.format))
        if weights:
            from ...onnx_model import let_go_of_pages

            let_go_of_pages()  # The device has made its own, repacked copy of most.
        return OvExecutable(compiled, submodel, weights, self._counts(compiled))

    def restore(self, blob: bytes, ports: Submodel, tuning: Tuning) -> OvExecutable:
        content = np.frombuffer(blob, np.uint8)  # The compiled model goes on reading its weights there.
        tensor = ov.Tensor(content, content.shape, ov.Type.u8)
        try:
            compiled = self._core.import_model(tensor, self._device, self._tuned(tuning, ports.format))
        except RuntimeError as error:
            raise Refusal(plain_words(error)) from error
        return OvExecutable(compiled, ports, [content], self._counts(compiled))

    def _counts(self, compiled: ov.CompiledModel) -> bool:
        return "PERF_COUNT" in self._properties and compiled.get_property("PERF_COUNT") in (True, "YES")

    def _tuned(self, tuning: Tuning, model_format: str) -> dict[str, Any]:
        config: dict[str, Any] = {}
        if tuning.chained and not tuning.overlapped and self.traits.kind == "CPU":
            # All pieces then share one executor and its warm threads, as they do under HETERO.
            config["EXCLUSIVE_ASYNC_REQUESTS"] = True
        config |= self._config
        if tuning.profile:
            config["PERF_COUNT"] = True
        if tuning.half and self.traits.kind != "NPU":
            # An ONNX submodel has the precision in its types already.
            hints = {name: hint for hint, name in _FLOAT_NAMES.items()}
            config[_PRECISION] = "dynamic" if model_format == "onnx" else hints[tuning.half]
        return config

    def _compile(self, model: ov.Model, submodel: Submodel, config: Mapping[str, Any]) -> ov.CompiledModel:
        try:
            compiled = self._core.compile_model(model, self._device, config)
        except (RuntimeError, MemoryError) as error:
            raise blamed(error, submodel) from error
        check_ports(compiled, submodel)
        return compiled

    def _property(self, key: str) -> Any:
        return self._core.get_property(self._device, key) if key in self._properties else None

    def _float32_as(self) -> str:
        hint = self._config.get(_PRECISION)
        if hint is None and "ACCURACY" not in str(self._config.get(_MODE)):
            hint = self._property(_PRECISION)
        return _FLOAT_NAMES.get(hint.get_type_name() if isinstance(hint, ov.Type) else str(hint), "float32")
