"""Lets ONNX Runtime's `IOBinding` serve a plan."""

from collections.abc import Callable, Sequence
from typing import Any

from onnxruntime.capi import _pybind_state as native

from .interface import RESULT
from .values import require_host, to_value

_run_bound = native.InferenceSession.run_with_iobinding


class PlannedBinding:
    """Stands in for the native object within an `IOBinding`, which does not tell what is bound to it.

    The inputs are bound to the model that echoes them, and the outputs to one that copies results into them.
    """

    def __init__(self, echoing: Any, copying: Any, copied: Sequence[str]) -> None:
        self._echoing, self._copying, self._copied = echoing, copying, copied
        self._inputs, self._outputs = native.SessionIOBinding(echoing), native.SessionIOBinding(copying)
        self._input_names: dict[str, None] = {}
        self._output_names: dict[str, None] = {}
        self.get_outputs = self._outputs.get_outputs
        self.copy_outputs_to_cpu = self._outputs.copy_outputs_to_cpu
        self.synchronize_inputs = self._inputs.synchronize_inputs
        self.synchronize_outputs = self._outputs.synchronize_outputs

    def bind_input(self, name: str, source: Any, *buffer: Any) -> None:
        if buffer:
            require_host(f"Input {name!r}", source)
        self._inputs.bind_input(name, source, *buffer)
        self._input_names[name] = None

    def bind_ortvalue_input(self, name: str, value: Any) -> None:
        self._inputs.bind_ortvalue_input(name, value)
        self._input_names[name] = None

    def bind_output(self, name: str, device: Any, *buffer: Any) -> None:
        require_host(f"Output {name!r}", device)
        self._outputs.bind_output(name, device, *buffer)
        self._output_names[name] = None

    def bind_ortvalue_output(self, name: str, value: Any) -> None:
        self._outputs.bind_ortvalue_output(name, value)
        self._output_names[name] = None

    def clear_binding_inputs(self) -> None:
        self._inputs.clear_binding_inputs()
        self._input_names.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear_binding_outputs()
        self._output_names.clear()

    def run(self, compute: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        """Call `compute` with the names of outputs and the bound inputs, and store what it returns."""
        names = list(dict.fromkeys([*self._output_names, *self._copied])) if self._output_names else []
        for name, array in zip(names, compute(names, self._bound_inputs()), strict=True):
            self._outputs.bind_ortvalue_input(RESULT + name, to_value(name, array))
        try:
            _run_bound(self._copying, self._outputs, None)
        finally:
            self._outputs.clear_binding_inputs()

    def _bound_inputs(self) -> dict[str, Any]:
        if not self._input_names:
            return {}
        self._inputs.clear_binding_outputs()
        host = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
        for name in self._input_names:
            self._inputs.bind_output(name, host)
        _run_bound(self._echoing, self._inputs, None)
        return dict(zip(self._input_names, self._inputs.get_outputs(), strict=True))
