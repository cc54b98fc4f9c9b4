"""Converts between arrays and ONNX Runtime's native `OrtValue`s."""

from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from runtime.backends.ort.executable import memory_of
from runtime.tensors import is_narrow, pack, unpack

from ...model.onnx.types import dtype_name
from .errors import not_offered


def is_numeric(value: Any) -> bool:
    """Tell whether a native value is a tensor of numbers."""
    return bool(value.has_value() and value.is_tensor() and value.element_type() != onnx.TensorProto.STRING)


def to_array(value: Any) -> np.ndarray:
    """Return the content of a native tensor of numbers. It may share the tensor's memory."""
    dtype = str(dtype_name(value.element_type()))
    return unpack(memory_of(value), dtype, tuple(value.shape())) if is_narrow(dtype) else value.numpy()


def to_value(name: str, array: Any) -> Any:
    """Return a native value that owns a copy of the output `name`."""
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise not_offered(
            f"Output {name!r} is no tensor of numbers, and Python cannot make an OrtValue of anything else. "
            "Fetch it with run()."
        )
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, element_type)._get_c_value()
    memory_of(value)[:] = pack(array)
    return value


def require_host(what: str, device: Any) -> None:
    """Raise unless a native `OrtDevice` is the CPU."""
    if device.device_type() != device.cpu():
        raise not_offered(
            f"{what} is in an accelerator's memory, and a plan takes and gives its values on the host. "
            "Use the device 'cpu'."
        )
