"""Describes the two half types, and the range that each can hold."""

from contextlib import suppress
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from runtime.tensors import HALF_TYPES, numpy_type

from ....core.device_fields import FieldError, precision
from ....core.errors import OptionError
from ..types import dtype_code


@dataclass(frozen=True)
class HalfType:
    """A half type. `name` is the user's word for it, `dtype` the graph's, and `code` ONNX's."""

    name: str
    dtype: str
    code: int
    largest: float
    smallest: float
    """The least positive normal number. Below it digits are lost, and some hardware gives zero."""

    @property
    def numpy(self) -> np.dtype:
        return np.dtype(self.dtype)


def _half(name: str, dtype: str) -> HalfType:
    limits = ml_dtypes.finfo(numpy_type(dtype))
    return HalfType(name, dtype, dtype_code(dtype), float(limits.max), float(limits.smallest_normal))


_HALVES = {name: _half(name, dtype) for name, dtype in HALF_TYPES.items()}
FP16 = _HALVES["fp16"]


def half_named(typed: object) -> HalfType:
    """Return the half type that a user typed, in any letter case and usual spelling."""
    with suppress(FieldError):
        if name := precision(typed):
            return _HALVES[name]
    raise OptionError(f"{typed!r} is no half precision. Use 'fp16' or 'bf16'.")
