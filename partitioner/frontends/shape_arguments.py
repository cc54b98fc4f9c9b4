"""Checks the arguments that concern open dimensions."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.errors import OptionError
from ..core.shapes import SIDES, ShapeOptions
from ..plumbing.text import listing, suggest
from .arguments import mapping, one_of


def checked_shape_options(
    specialize: Any = None,
    background: Any = False,
    max_shapes: Any = None,
    buckets: Any = None,
    pad_values: Any = None,
    pad_sides: Any = None,
) -> ShapeOptions:
    for argument, flag in (("specialize", specialize), ("background", background)):
        if not (flag is None or (isinstance(flag, int | np.bool_) and flag in (True, False))):
            raise OptionError(f"{argument} is {flag!r:.60}. Give True or False.")
    if max_shapes is not None and not (isinstance(max_shapes, numbers.Integral) and int(max_shapes) > 0):
        raise OptionError(f"max_shapes is {max_shapes!r:.60}. Give a whole number, 1 or more.")
    given = mapping("buckets", buckets, "{'sequence_length': [32, 64]}")
    sizes = {name: _sizes(name, listed) for name, listed in given.items()}
    given = mapping("pad_values", pad_values, "{'input_ids': 1}")
    values = {name: _number(name, value) for name, value in given.items()}
    given = mapping("pad_sides", pad_sides, "{'sequence_length': 'left'}")
    sides = {name: one_of("side", side, SIDES) for name, side in given.items()}
    for name in sides.keys() - sizes.keys():
        raise OptionError(
            f"pad_sides names {name!r}, which has no buckets.{suggest(name, sizes)} "
            f"Name one of the dimensions that have: {listing(list(sizes))}."
        )
    if values and not sizes:
        raise OptionError("pad_values are given, but nothing is padded without buckets. Give buckets too.")
    if specialize is not None and not specialize and (sizes or background or max_shapes):
        raise OptionError(
            "specialize=False keeps one plan for all shapes, so buckets, background and max_shapes have no "
            "effect. Drop it, or drop them."
        )
    wanted = None if specialize is None else bool(specialize)
    return ShapeOptions(wanted, bool(background), int(max_shapes or 0) or None, sizes, values, sides)


def _sizes(name: str, listed: Any) -> tuple[int, ...]:
    try:
        sizes = sorted(
            {operator.index(size) for size in (listed if isinstance(listed, Iterable) else [listed])}
        )
    except TypeError:
        sizes = []
    if not sizes or sizes[0] < 0 or not 0 < sizes[-1] < 2**31:
        raise OptionError(
            f"The buckets of {name!r} are {listed!r:.60}. Give whole sizes, such as [32, 64, 128]."
        )
    return tuple(sizes)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        raise OptionError(f"pad_values gives {value!r:.60} for {name!r}. Give one number.")
    return int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)
