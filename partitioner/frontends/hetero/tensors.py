"""Holds a request's value for one port, as an array or as a tensor that the caller can see and write."""

from __future__ import annotations

from typing import Any

import numpy as np
import openvino as ov

from runtime.tensors import is_narrow, numpy_type, pack

from ...core.errors import InputError
from ...model.openvino.values import dtype_name, fill, to_array, to_tensor


class Slot:
    """A tensor is made only when the caller asks for it. From then on it holds the port's value."""

    def __init__(self, port: ov.Output) -> None:
        self._port = port
        self._array: np.ndarray | None = None
        self._tensor: ov.Tensor | None = None
        self._batch: list[ov.Tensor] = []
        self._dtype = numpy_type(dtype_name(port.element_type) or "float32")
        self._checked: tuple[int, ...] | None = None

    @property
    def array(self) -> np.ndarray:
        if self._batch:
            axis = ov.layout_helpers.batch_idx(ov.layout_helpers.get_layout(self._port))
            return np.concatenate([to_array(tensor) for tensor in self._batch], axis)
        return self._array if self._tensor is None and self._array is not None else to_array(self.tensor)

    @property
    def tensor(self) -> ov.Tensor:
        if self._tensor is None:
            blank = self._array is None
            self._tensor = to_tensor(
                np.zeros(self._port.partial_shape.get_min_shape(), self._dtype) if blank else self.array
            )
            self._array = None
        return self._tensor

    def set_tensor(self, tensor: ov.Tensor, is_output: bool = False) -> None:
        """As in OpenVINO, an empty tensor of any shape may stand for a dynamic output."""
        if not isinstance(tensor, ov.Tensor):
            raise InputError(
                f"{self._name!r} needs an openvino.Tensor, not {type(tensor).__name__}. Wrap it in one."
            )
        if tensor.element_type != self._port.element_type:
            raise self._error(f"a tensor of {tensor.element_type.to_string()}")
        if tensor.size or not is_output or self._port.partial_shape.is_static:
            self._check(tuple(tensor.shape))
        self._array, self._tensor, self._batch = None, tensor, []

    def set_batch(self, tensors: list[ov.Tensor]) -> None:
        """Set tensors that are joined along the batch axis at each run."""
        if len(tensors) == 1:
            self.set_tensor(tensors[0])
        elif not ov.layout_helpers.has_batch(ov.layout_helpers.get_layout(self._port)):
            raise self._error("several tensors, but its layout has no batch axis")
        else:
            self._batch = list(tensors)

    def give(self, value: Any, share: bool) -> None:
        """Take the value of an input. As in OpenVINO, an array is cast to the port's type."""
        if isinstance(value, ov.Tensor):
            self.set_tensor(value)
            return
        if type(value) is not np.ndarray or value.dtype is not self._dtype:
            value = self._cast(value)
        self._check(value.shape)
        self._batch = []
        if share:
            self._array, self._tensor = value, None
        else:
            self.hold(value.copy() if self._tensor is None else value)

    def hold(self, array: np.ndarray) -> None:
        if self._tensor is None:
            self._array = array
            return
        if tuple(self._tensor.shape) != array.shape:
            try:
                self._tensor.shape = array.shape
            except RuntimeError as error:
                raise InputError(
                    f"The tensor of {self._name!r} cannot grow from {list(self._tensor.shape)} to "
                    f"{list(array.shape)}. Set a larger one, or one that owns its memory."
                ) from error
        fill(self._tensor, array)

    def result(self, share: bool, decode_strings: bool) -> np.ndarray:
        """Return the value as OpenVINO shows it, with only the bits of the types that numpy lacks."""
        array = self.array
        if array.dtype == object:
            return array.astype(str) if decode_strings else np.char.encode(array.astype(str))
        if array.dtype.kind not in "biu" and is_narrow(array.dtype.name):
            shown = pack(array) if self._port.element_type.bitwidth < 8 else array
            array = shown.view(self._port.element_type.to_dtype())
        return array if share else array.copy()

    def _cast(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
            if self._dtype.name == "bfloat16" and array.dtype == np.float16:
                return array.view(self._dtype)
            return (np.char.decode(array) if array.dtype.kind == "S" else array).astype(
                self._dtype, copy=False
            )
        except (TypeError, ValueError):
            raise self._error(f"{value!r:.40}") from None

    def _check(self, shape: tuple[int, ...]) -> None:
        if shape != self._checked and not self._port.partial_shape.compatible(ov.PartialShape(list(shape))):
            raise self._error(f"the shape {list(shape)}")
        self._checked = shape

    @property
    def _name(self) -> str:
        return min(self._port.names, default=self._port.get_node().get_friendly_name())

    def _error(self, got: str) -> InputError:
        name, port = self._name, self._port
        return InputError(
            f"{name!r} is {port.element_type.to_string()}{port.partial_shape}, and got {got}. Convert it."
        )
