"""Defines the data with which a model that has open dimensions is planned for each shape."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from affinity.graph import Dimension

SIDES = ("right", "left")
SHAPES_KEPT = 8
"""By default, so many compiled shapes are kept for each combination of buckets."""


@dataclass(frozen=True)
class ShapeOptions:
    """The checked arguments of `partition()` that concern open dimensions."""

    specialize: bool | None = False
    """Whether to plan for each set of input shapes. None does so if a device needs it."""
    background: bool = False
    max_shapes: int | None = None
    buckets: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    pad_values: Mapping[str, float] = field(default_factory=dict)
    pad_sides: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Bucketed:
    """A dimension that is padded up to the next of a few sizes."""

    name: str
    """The dimension as the user named it."""
    symbol: str
    """The dimension as formulas name it."""
    sizes: tuple[int, ...]
    side: str


@dataclass(frozen=True)
class Padding:
    """How inputs are padded and outputs are cut back. A formula gives an axis's size from the dimensions."""

    dimensions: tuple[Bucketed, ...]
    inputs: dict[str, dict[int, str]]
    """For each input, the formula of each open axis."""
    outputs: dict[str, dict[int, str | None]]
    """For each output, the formula of each axis that padding changes, or None if shape inference gives it."""
    values: dict[str, float]
    """The value to pad each input with, where that is not 0."""


@dataclass(frozen=True)
class ByShape:
    """The decision to plan a model for each set of input shapes. Its own plan is then the general plan."""

    padding: Padding | None = None
    deferred: bool = False
    """No listed device runs the model with open dimensions, so the general plan is never compiled."""
    symbolic: dict[str, tuple[Dimension, ...]] = field(default_factory=dict)
    """The shapes of values, with each open dimension as a formula of the inputs' dimensions if it has one."""


def shapes_kept(options: ShapeOptions) -> int:
    """Return how many compiled shapes a session keeps."""
    return options.max_shapes or usual_shapes(options)


def usual_shapes(options: ShapeOptions) -> int:
    """Return how many compiled shapes a session keeps by default."""
    return SHAPES_KEPT * math.prod(map(len, options.buckets.values()))
