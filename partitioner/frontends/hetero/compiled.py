"""Replaces `openvino.CompiledModel` with an adapter over a session."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import openvino as ov

from ...core.errors import OptionError
from ...plumbing.text import suggest
from ..plan import LatestPlan, Plan
from .config import PER_DEVICE, PRIORITIES, key_of
from .ports import Ports, Results
from .request import InferRequest

_REQUESTS = "OPTIMAL_NUMBER_OF_INFER_REQUESTS"


def shown(device: str) -> str:
    """Return a device's name as OpenVINO spells it."""
    return device.removeprefix("OV:")


class CompiledModel:
    """A compiled model forwards no unknown attribute, so that OpenVINO cannot take it for a native one."""

    def __init__(self, plan: Plan, ports: Ports | None, priorities: str, ahead: bool = False) -> None:
        self._session, self._plan = plan._session(ahead=ahead)
        self._latest = LatestPlan(self._session, self._plan)
        self._ports, self._priorities = ports or Ports.of_session(self._session), priorities
        self._request: InferRequest | None = None

    @property
    def plan(self) -> Plan:
        """The plan that runs, to explain, verify or dump. If it goes by shape, that of the latest call."""
        return self._latest.get()

    @property
    def inputs(self) -> list[ov.Output]:
        return list(self._ports.inputs.ports)

    @property
    def outputs(self) -> list[ov.Output]:
        return list(self._ports.outputs.ports)

    def input(self, index: Any = None, *, tensor_name: str | None = None) -> ov.Output:
        return self._ports.inputs.ports[self._ports.inputs.position(tensor_name or index)]

    def output(self, index: Any = None, *, tensor_name: str | None = None) -> ov.Output:
        return self._ports.outputs.ports[self._ports.outputs.position(tensor_name or index)]

    def create_infer_request(self) -> InferRequest:
        return InferRequest(self, self._session, self._ports)

    def infer_new_request(self, inputs: Any = None) -> Results:
        return self.create_infer_request().infer(inputs, share_inputs=True, share_outputs=True)

    def __call__(
        self,
        inputs: Any = None,
        share_inputs: bool = True,
        share_outputs: bool = False,
        *,
        decode_strings: bool = True,
    ) -> Results:
        """Run once, in one request that keeps the state. Results are always the caller's own."""
        return self._own_request().infer(inputs, share_inputs, True, decode_strings=decode_strings)

    def query_state(self) -> list[Any]:
        return self._own_request().query_state()

    def reset_state(self) -> None:
        self._own_request().reset_state()

    def _own_request(self) -> InferRequest:
        # It is not told of this object, so that the two are freed without the cycle collector.
        self._request = self._request or InferRequest(None, self._session, self._ports)
        return self._request

    def release_memory(self) -> None:
        for program in self._session.programs:
            program.program.release()

    def get_runtime_model(self) -> ov.Model:
        """Return the devices' own graphs, joined into one."""
        from .runtime_model import runtime_model

        if not (programs := self._session.programs):
            raise OptionError("This model is compiled when a call brings its shapes. Run it once first.")
        return runtime_model(programs, self.plan.outputs, self._ports)

    def export_model(self, model_stream: io.BytesIO | None = None) -> io.BytesIO | None:
        """Write a saved plan into one stream, for `Core.import_model`."""
        from .exporting import export_model

        stream = io.BytesIO() if model_stream is None else model_stream
        export_model(self.plan._general, self._ports, self._priorities, stream)
        stream.seek(0)
        return stream if model_stream is None else None

    def get_property(self, property: Any) -> Any:
        cache, native = self._plan._driver.cache, self._native()
        getters: dict[str, Callable[[], Any]] = {
            "NETWORK_NAME": lambda: self._ports.model_name,
            _REQUESTS: lambda: max(
                [
                    self._session.devices_in_use,
                    *(c.get_property(_REQUESTS) for c in native.values()),
                ]
            ),
            "EXECUTION_DEVICES": lambda: list(
                {shown(subgraph.device): None for subgraph in self.plan.subgraphs}
            ),
            "LOADED_FROM_CACHE": lambda: bool(cache and cache.hit and not cache.compiled_any),
            "HETERO_NUMBER_OF_SUBMODELS": lambda: len(self.plan.subgraphs),
            PER_DEVICE: lambda: {device: _properties(compiled) for device, compiled in native.items()},
            PRIORITIES: lambda: self._priorities,
        }
        if (key := key_of(property)) == "SUPPORTED_PROPERTIES":
            return dict.fromkeys([*getters, key], "RO")
        if key in getters:
            return getters[key]()
        for compiled in native.values():
            if key in compiled.get_property("SUPPORTED_PROPERTIES"):
                return compiled.get_property(key)
        raise OptionError(f"The compiled model has no property {key!r}.{suggest(key, getters)}")

    def set_property(self, properties: Any) -> None:
        raise OptionError("A model compiled for HETERO has no writable property. Compile it again.")

    def _native(self) -> dict[str, ov.CompiledModel]:
        """Return one compiled subgraph for each OpenVINO device."""
        steps: Any = [step for each in self._session.programs for step in each.program.schedule.steps]
        return {
            shown(s.device): s.executable.compiled
            for s in reversed(steps)
            if hasattr(s.executable, "compiled")
        }

    def __repr__(self) -> str:
        return f"<CompiledModel on HETERO:{self._priorities}, {self.plan!r}>"


def _properties(compiled: ov.CompiledModel) -> dict[str, Any]:
    return {key: compiled.get_property(key) for key in compiled.get_property("SUPPORTED_PROPERTIES")}
