"""Checks what `shapes=` and `constants=` ask for against a model's inputs."""

import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from affinity.graph import Dimension, ValueType
from runtime.tensors import is_float, numpy_type

from ..core.errors import InputError
from ..plumbing.text import listing, suggest


def check_names(argument: str, given: Iterable[str], inputs: Collection[str]) -> None:
    """Raise `InputError` if the option `argument` names something that is no input of the model."""
    for name in given:
        if name not in inputs:
            raise InputError(
                f"{argument} names {name!r}, which is no input of the model.{suggest(str(name), inputs)} "
                f"Its inputs are {listing(list(inputs), 12)}."
            )


def fixed_shape(name: str, declared: ValueType, wanted: Any) -> tuple[Dimension, ...]:
    """Check `wanted` and return it as a shape of the input `name`. None or -1 leaves a dimension as it is."""
    try:
        dims = [None if d is None or d == -1 else operator.index(d) for d in wanted]
    except TypeError:
        dims = [-2]
    if any(d is not None and not 0 <= d < 2**63 for d in dims):
        raise InputError(
            f"The shape {wanted!r} for input {name!r} is no list of sizes. Give one like [1, 3]."
        )
    before = (None,) * len(dims) if declared.shape is None else declared.shape
    if (
        declared.kind != "tensor"
        or len(before) != len(dims)
        or any(isinstance(old, int) and new not in (None, old) for old, new in zip(before, dims, strict=True))
    ):
        raise InputError(
            f"Input {name!r} is {declared}, so it cannot have the shape {list(wanted)}. "
            "Keep its rank and its fixed dimensions."
        )
    return tuple(old if new is None else new for old, new in zip(before, dims, strict=True))


def fixed_value(name: str, declared: ValueType, wanted: Any) -> np.ndarray:
    """Return a copy of `wanted` in the type of the input `name`. Only floats may be rounded."""
    try:
        given = np.asarray(wanted)
        if declared.dtype == "string":
            array, exact = given.astype(object), given.dtype.kind in "OUS"
        else:
            with np.errstate(all="ignore"):
                array = given.astype(numpy_type(str(declared.dtype)))
            exact = given.dtype.kind not in "OUS" and (is_float(array.dtype) or np.array_equal(array, given))
    except (TypeError, ValueError, OverflowError):
        exact = False
    if not exact:
        raise InputError(
            f"Input {name!r} is {declared}, which cannot hold {wanted!r:.60}. Give a value of that type."
        )
    if array.ndim == 0 and declared.shape and all(d == 1 or not isinstance(d, int) for d in declared.shape):
        array = array.reshape((1,) * len(declared.shape))
    fixed_shape(name, declared, array.shape)
    return array
