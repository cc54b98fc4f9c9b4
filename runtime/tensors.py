"""Handles element types, and the packed form in which runtimes hold the types that numpy lacks."""

from functools import cache
from typing import Any

import numpy as np

HALF_TYPES = {"fp16": "float16", "bf16": "bfloat16"}
"""Maps the name that users type for each half precision to its element type."""

_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


@cache
def numpy_type(dtype: str) -> np.dtype:
    """Return the numpy type for a port's `dtype`."""
    if is_narrow(dtype):
        import ml_dtypes  # It takes longer to import than a cached model takes to load.

        return np.dtype(getattr(ml_dtypes, dtype))
    return np.dtype(object if dtype == "string" else dtype)


def is_narrow(dtype: str | None) -> bool:
    """Tell whether this is a type of ml_dtypes, which the runtimes' Python bindings do not convert."""
    return dtype is not None and (dtype in _PACKED_BITS or dtype.startswith(("bfloat", "float8_", "float6_")))


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether this is a floating or complex type, of numpy or of ml_dtypes."""
    return dtype.kind in "fc" or "float" in dtype.name


def is_plain(dtype: str | None) -> bool:
    """Tell whether numpy and the runtimes lay this type out alike, so that they can share a buffer."""
    return dtype is not None and dtype != "string" and not is_narrow(dtype)


def pack(array: np.ndarray) -> np.ndarray:
    """Return the bytes of `array` as runtimes store them: small elements share a byte, the first lowest."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = _PACKED_BITS.get(array.dtype.name)
    if bits is None:
        return raw
    return np.packbits(np.unpackbits(raw[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")


def unpack(raw: np.ndarray, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a new array from bytes in the form that `pack` gives."""
    raw = raw.reshape(-1).view(np.uint8)
    if bits := _PACKED_BITS.get(dtype):
        spread = np.unpackbits(raw, count=bits * int(np.prod(shape)), bitorder="little")
        raw = np.packbits(spread.reshape(-1, bits), axis=1, bitorder="little")
    return raw.view(numpy_type(dtype)).reshape(shape).copy()


def owned(value: Any) -> Any:
    """Return a copy of a tensor or a sequence that shares no memory with it."""
    if isinstance(value, list):
        return [owned(item) for item in value]
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value
