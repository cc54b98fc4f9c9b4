"""Defines the one measure of error that tolerances, verification and benchmarks share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from runtime.tensors import is_float

ROUNDING = 1e-5
"""An error up to this size is put down to rounding in float32."""


def relative_error(got: Any, reference: Any) -> float:
    """Return `max|got - reference| / max|reference|`, or the plain difference if the reference is all zero.

    Another type or shape, a NaN or infinity in another place, or an unequal integer, bool or string is
    an infinite error. Lists and mappings, of outputs or as values, give their largest error.
    """
    if isinstance(reference, Mapping):
        if not hasattr(got, "keys") or set(got.keys()) != set(reference):
            return math.inf
        return max((relative_error(got[key], reference[key]) for key in reference), default=0.0)
    if isinstance(reference, list | tuple):
        if isinstance(got, np.ndarray) or got is None or len(got) != len(reference):
            return math.inf
        return max((relative_error(got[index], item) for index, item in enumerate(reference)), default=0.0)
    if got is None or reference is None:
        return 0.0 if got is reference else math.inf
    return _tensor_error(np.asarray(got), np.asarray(reference))


def _tensor_error(got: np.ndarray, reference: np.ndarray) -> float:
    both_text = got.dtype.kind in "OUT" and reference.dtype.kind in "OUT"
    if got.shape != reference.shape or (got.dtype != reference.dtype and not both_text):
        return math.inf
    if not is_float(reference.dtype):
        return 0.0 if np.array_equal(got, reference) else math.inf
    wide = np.complex128 if reference.dtype.kind == "c" else np.float64
    got, reference = got.astype(wide), reference.astype(wide)
    finite = np.isfinite(reference)
    if not finite.all():
        if not np.array_equal(got[~finite], reference[~finite], equal_nan=True):
            return math.inf
        got, reference = got[finite], reference[finite]
    if not np.isfinite(got).all():
        return math.inf
    difference = float(np.abs(got - reference).max(initial=0.0))
    return difference / (float(np.abs(reference).max(initial=0.0)) or 1.0)
