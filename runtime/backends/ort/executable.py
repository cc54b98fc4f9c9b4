"""Run an ONNX Runtime session."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from ...contract import Port, Submodel
from ...onnx_model import private_copy
from ...tensors import is_narrow, numpy_type, pack, unpack


def widen_outputs(submodel: Submodel) -> onnx.ModelProto:
    """The model, with casts to float32 on narrow outputs if there is no other way to fetch them.

    They can be fetched only in a call that is fed `OrtValue`s alone, and Python cannot make one of
    strings or of a sequence.
    """
    if not any(is_narrow(port.dtype) for port in submodel.outputs) or _all_numeric(submodel):
        return submodel.model
    model = private_copy(submodel.model)
    for output, port in zip(model.graph.output, submodel.outputs, strict=True):
        if port.kind == "tensor" and is_narrow(port.dtype):
            wide = f"{output.name}/as_float32"
            model.graph.node.append(
                onnx.helper.make_node("Cast", [output.name], [wide], to=onnx.TensorProto.FLOAT)
            )
            output.name, output.type.tensor_type.elem_type = wide, onnx.TensorProto.FLOAT
    return model


class OrtExecutable:
    """A session. Calls go to its native half, past some 10 microseconds of checks in Python."""

    def __init__(self, session: ort.InferenceSession, submodel: Submodel) -> None:
        self._session, self._native = session, session._sess
        self._input_names = [value.name for value in submodel.model.graph.input][: len(submodel.inputs)]
        self._output_names = [value.name for value in session.get_outputs()]
        self._outputs = submodel.outputs
        self._narrow = any(is_narrow(port.dtype) for port in (*submodel.inputs, *submodel.outputs))
        self._numeric = _all_numeric(submodel)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        feed = dict(zip(self._input_names, inputs, strict=True))
        if self._narrow:
            return self._run_narrow(feed)
        return self._native.run(self._output_names, feed, None)

    def _run_narrow(self, feed: dict[str, Any]) -> list[Any]:
        values = {
            name: _wrap(value) if self._numeric or is_narrow(_dtype_name(value)) else value
            for name, value in feed.items()
        }
        if self._numeric:
            results = self._session.run_with_ort_values(self._output_names, values)
            return [_unwrap(value, port) for value, port in zip(results, self._outputs, strict=True)]
        return [
            value.astype(numpy_type(port.dtype)) if port.kind == "tensor" and is_narrow(port.dtype) else value
            for value, port in zip(self._session.run(self._output_names, values), self._outputs, strict=True)
        ]


def _all_numeric(submodel: Submodel) -> bool:
    return all(
        port.kind == "tensor" and port.dtype != "string" for port in (*submodel.inputs, *submodel.outputs)
    )


def _dtype_name(value: Any) -> str | None:
    return value.dtype.name if isinstance(value, np.ndarray) else None


def _wrap(array: np.ndarray) -> ort.OrtValue:
    if not is_narrow(array.dtype.name):
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = ort.OrtValue.ortvalue_from_shape_and_type(
        array.shape, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    )
    _memory(value)[:] = pack(array)
    return value


def _unwrap(value: ort.OrtValue, port: Port) -> np.ndarray:
    if port.dtype is not None and is_narrow(port.dtype):
        return unpack(_memory(value), port.dtype, tuple(value.shape()))
    return value.numpy().copy()


def _memory(value: ort.OrtValue) -> np.ndarray:
    size = value.tensor_size_in_bytes()
    if not size:
        return np.empty(0, np.uint8)
    return np.frombuffer((ctypes.c_uint8 * size).from_address(value.data_ptr()), np.uint8)
