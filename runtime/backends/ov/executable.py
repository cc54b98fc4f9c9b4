"""Runs a submodel that OpenVINO has compiled."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import openvino as ov

from ...contract import Port, Submodel
from ...tensors import is_narrow, numpy_type, pack, unpack

# This is the native call. `InferRequest.infer` adds some 20 microseconds of Python to it.
_infer = ov._pyopenvino.InferRequest.infer


class OvExecutable:
    """A compiled model, with as many infer requests as calls have ever been in flight at once."""

    def __init__(
        self, compiled: ov.CompiledModel, submodel: Submodel, weights: list[np.ndarray], counting: bool
    ) -> None:
        self.compiled, self._weights, self.counting = compiled, weights, counting
        self._last = threading.local()
        self._idle: list[ov.InferRequest] = []
        self._wrappers = [
            _wrapper(port, made.element_type)
            for port, made in zip(submodel.inputs, compiled.inputs, strict=True)
        ]
        self._converted = [
            (position, port)
            for position, (port, made) in enumerate(zip(submodel.outputs, compiled.outputs, strict=True))
            if not _shares_layout(port, made.element_type)
        ]
        self._outputs = len(submodel.outputs)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        request = self._request()
        tensors = {index: wrap(inputs[index]) for index, wrap in enumerate(self._wrappers)}
        results = list(_infer(request, tensors, False, True).values())
        if len(results) != self._outputs:
            # Outputs that are one tensor share a key.
            results = [_copy(tensor) for tensor in request.output_tensors]
        for position, port in self._converted:
            results[position] = _convert(results[position], request.get_output_tensor(position), port)
        if self.counting:
            self._last.counters = request.profiling_info
        self._idle.append(request)
        return results

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], Any]:
        if (
            self.counting
            or self._converted
            or any(
                made.element_type.to_dtype() != array.dtype
                for made, array in zip(self.compiled.inputs, inputs, strict=True)
            )
        ):
            return partial(self._run_into, inputs, outputs)
        request = self.compiled.create_infer_request()
        for index, (wrap, array) in enumerate(zip(self._wrappers, inputs, strict=True)):
            request.set_input_tensor(index, wrap(array))
        for index, (made, array) in enumerate(zip(self.compiled.outputs, outputs, strict=True)):
            request.set_output_tensor(index, _over(array, made.element_type))
        pairs = zip((*request.input_tensors, *request.output_tensors), (*inputs, *outputs), strict=True)
        if any(tensor.data.ctypes.data != array.ctypes.data for tensor, array in pairs):
            return partial(self._run_into, inputs, outputs)  # Two ports are one tensor, and take one buffer.
        return partial(_infer, request, {}, True, False)

    def _run_into(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        for array, result in zip(outputs, self.run(inputs), strict=True):
            array[...] = result

    def export(self) -> bytes | None:
        try:
            return self.compiled.export_model().getvalue()
        except RuntimeError:
            return None

    def node_seconds(self, inputs: Sequence[Any]) -> dict[str, float]:
        self.run(inputs)
        return {info.node_name: info.real_time.total_seconds() for info in self.counters()}

    def counters(self) -> list[ov.ProfilingInfo]:
        """Return the counters of this thread's last run, if the model was compiled with `PERF_COUNT`."""
        return getattr(self._last, "counters", [])

    def _request(self) -> ov.InferRequest:
        try:
            return self._idle.pop()
        except IndexError:
            return self.compiled.create_infer_request()


def _shares_layout(port: Port, element: ov.Type) -> bool:
    if port.type.dtype is None:
        return element != ov.Type.string
    return (
        port.type.dtype != "string"
        and not is_narrow(port.type.dtype)
        and element.to_dtype() == port.type.dtype
    )


def _wrapper(port: Port, element: ov.Type) -> Callable[[np.ndarray], ov.Tensor]:
    if element == ov.Type.string:
        return lambda array: ov.Tensor(array.astype(str))
    if is_narrow(port.type.dtype):
        return lambda array: ov.Tensor(pack(array), array.shape, element)
    return partial(_share, element, element.to_dtype())


def _share(element: ov.Type, dtype: np.dtype, array: np.ndarray) -> ov.Tensor:
    """Return a tensor over the memory of `array`, even a read-only one. A strided array is copied."""
    if not array.size:
        return ov.Tensor(element, array.shape)
    return _over(np.asarray(array, dtype, "C"), element)


def _over(array: np.ndarray, element: ov.Type) -> ov.Tensor:
    """Return a tensor over the memory of an array. OpenVINO 2025 takes a scalar only as a vector."""
    return ov.Tensor(array if array.ndim else array.reshape(1), array.shape, element)


def _copy(tensor: ov.Tensor) -> np.ndarray:
    return tensor.str_data if tensor.element_type == ov.Type.string else tensor.data.copy()


def _convert(array: np.ndarray, tensor: ov.Tensor, port: Port) -> np.ndarray:
    if port.type.dtype is not None and is_narrow(port.type.dtype):
        return unpack(array, port.type.dtype, tuple(tensor.shape))
    return array.astype(numpy_type(port.type.dtype or "string"))
