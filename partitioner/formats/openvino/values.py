"""OpenVINO's types and tensors in numpy's terms, and back."""

from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the names of the narrow types)
import numpy as np
import openvino as ov

from ...graph import ValueType

_DTYPES = {
    "boolean": "bool",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
}
_ELEMENT_TYPES = {dtype: name for name, dtype in _DTYPES.items()}


def dtype_name(element: ov.Type) -> str | None:
    """numpy's or ml_dtypes' name for a type, OpenVINO's where they have none, or None if it is unknown."""
    name = element.to_string()
    return None if name == "dynamic" else _DTYPES.get(name, name)


def element_type(dtype: str | None) -> ov.Type:
    """The inverse of `dtype_name`."""
    return getattr(ov.Type, _ELEMENT_TYPES.get(dtype or "", dtype or "dynamic"))


def value_type(port: ov.Output) -> ValueType:
    """What is known of a port. A dimension that is only bounded counts as unknown."""
    text = port.get_partial_shape().to_string()[1:-1]
    dims = None if text == "..." else tuple(int(d) if d.isdigit() else None for d in text.split(",") if d)
    return ValueType(dtype_name(port.get_element_type()), dims)


def partial_shape(dims: Any) -> ov.PartialShape:
    """From None for an unknown rank, or from dimensions of which any but a whole number is unknown."""
    if dims is None:
        return ov.PartialShape.dynamic()
    return ov.PartialShape([int(d) if isinstance(d, int | np.integer) else -1 for d in dims])


def parameter_like(port: ov.Output, name: str) -> ov.op.Parameter:
    """A new input with the type, the shape and the bounds of `port`."""
    # Through text, which drops the symbols that would tie the new shape to the old model's.
    parameter = ov.op.Parameter(
        port.get_element_type(), ov.PartialShape(port.get_partial_shape().to_string())
    )
    parameter.set_friendly_name(name)
    return parameter


def to_array(tensor: ov.Tensor) -> np.ndarray:
    """The content of a tensor under its true type: a view, except for strings and packed types."""
    element = tensor.element_type
    if element == ov.Type.string:
        return tensor.str_data.astype(object)
    if element.bitwidth < 8:
        return (
            ov.op.Constant(tensor)
            .get_data(dtype=np.float32)
            .reshape(tensor.shape)
            .astype(dtype_name(element))
        )
    return tensor.data.view(dtype_name(element))


def to_tensor(array: np.ndarray) -> ov.Tensor:
    """A tensor with its own copy of `array`."""
    if array.dtype.kind in "OSU":
        return ov.Tensor(array.astype(str) if array.dtype.kind == "O" else array)
    element = element_type(array.dtype.name)
    if element.bitwidth < 8:
        packed = ov.op.Constant(element, ov.Shape(array.shape), array.astype(np.float32).ravel().tolist())
        tensor = ov.Tensor(element, ov.Shape(array.shape))
        packed.get_tensor_view().copy_to(tensor)
        return tensor
    tensor = ov.Tensor(element, ov.Shape(array.shape))
    to_array(tensor)[...] = array
    return tensor


def to_constant(array: np.ndarray, name: str) -> ov.op.Constant:
    constant = ov.op.Constant(to_tensor(array), shared_memory=False)
    constant.set_friendly_name(name)
    return constant
