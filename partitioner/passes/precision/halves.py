"""The two half types, and what each can hold."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ...errors import OptionError


@dataclass(frozen=True)
class Half:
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


def _half(name: str, kind: type, code: int) -> Half:
    limits = ml_dtypes.finfo(kind)
    return Half(name, np.dtype(kind).name, code, float(limits.max), float(limits.smallest_normal))


FP16 = _half("fp16", np.float16, TensorProto.FLOAT16)
BF16 = _half("bf16", ml_dtypes.bfloat16, TensorProto.BFLOAT16)
_SPELLINGS = {"fp16": FP16, "f16": FP16, "float16": FP16, "bf16": BF16, "bfloat16": BF16}


def half_named(typed: object) -> Half:
    """The half type that a user typed, in any letter case and usual spelling."""
    if isinstance(typed, str) and (half := _SPELLINGS.get(typed.strip().lower())):
        return half
    raise OptionError(f"{typed!r} is no half precision. Use 'fp16' or 'bf16'.")
