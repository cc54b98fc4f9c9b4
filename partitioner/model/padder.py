"""Pads a model's inputs up to their buckets, and cuts its outputs back."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..core.errors import InputError, RunError
from ..core.model import Model
from ..core.shapes import Padding
from .dimensions import evaluate

Shape = tuple[int, ...]
Sizes = Mapping[str, int]
_LAYOUTS_KEPT = 512


class NoBucket(InputError):
    """Raised if the shapes of a call fit no bucket."""


@dataclass(frozen=True)
class Layout:
    """Where the real elements lie in the padded inputs and outputs, for one set of input shapes."""

    inputs: list[tuple[int, Shape, tuple[slice, ...], float]]
    """For each input that is padded: its position, its padded shape, its real part and its pad value."""
    outputs: list[tuple[int, int, int, slice]]
    """For each axis that is cut: the output's position, the axis, its padded size and its real part."""

    def padded(self, values: Sequence[Any]) -> list[Any]:
        found = list(values)
        for position, shape, real, value in self.inputs:
            dtype = values[position].dtype
            found[position] = np.full(shape, "" if dtype.kind == "O" else value, dtype)
            found[position][real] = values[position]
        return found

    def cut(self, results: Sequence[Any]) -> list[Any]:
        found = list(results)
        for position, axis, size, real in self.outputs:
            if found[position].shape[axis : axis + 1] != (size,):
                raise RunError(
                    f"Output {position} has the shape {list(results[position].shape)}, so its padding cannot "
                    f"be cut off: axis {axis} should have {size}. Run this model without buckets."
                )
            found[position] = found[position][(*[slice(None)] * axis, real)]
        return [new if new is old else new.copy() for new, old in zip(found, results, strict=True)]


class Padder:
    """Finds the layout of a call. The latest ones are kept."""

    def __init__(self, model: Model, padding: Padding) -> None:
        inputs = model.graph.names_of(model.graph.inputs)
        self._positions = [inputs.index(name) for name in padding.inputs]
        self._layout = lru_cache(_LAYOUTS_KEPT)(partial(_layout_in_buckets, model, padding))

    def layout(self, values: Sequence[Any]) -> Layout:
        """Return the layout for a value of each of the graph's inputs, or raise `NoBucket`."""
        return self._layout(tuple([values[at].shape for at in self._positions]))


def _layout_in_buckets(model: Model, padding: Padding, shapes: Sequence[Shape]) -> Layout:
    sizes = sizes_in(padding.inputs, dict(zip(padding.inputs, shapes, strict=True)))
    larger = dict(sizes)
    for each in padding.dimensions:
        if (size := sizes[each.symbol]) > each.sizes[-1]:
            raise NoBucket(
                f"{each.name!r} is {size:,}, which is beyond the largest bucket, {each.sizes[-1]:,}"
            )
        larger[each.symbol] = each.sizes[bisect_left(each.sizes, size)]
    return layout_of(model, padding, sizes, larger)


def sizes_in(formulas: Mapping[str, Mapping[int, str]], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Return the size of each dimension in some input shapes, or raise `NoBucket` if they disagree."""
    axes = [(name, axis, formula) for name, own in formulas.items() for axis, formula in own.items()]
    sizes = {formula: shapes[name][axis] for name, axis, formula in reversed(axes) if formula.isidentifier()}
    for name, axis, formula in axes:
        if shapes[name][axis] != (expected := evaluate(formula, sizes)):
            raise NoBucket(
                f"axis {axis} of the input {name!r} is {shapes[name][axis]:,}, but the buckets were checked "
                f"for inputs that agree, in which it would be {expected}"
            )
    return sizes


def input_shapes(model: Model, formulas: Mapping[str, Mapping[int, str]], sizes: Sizes) -> dict[str, Shape]:
    """Return the shape of each input that has open axes, for some sizes of the dimensions."""
    graph = model.graph
    return {
        name: tuple(
            d if isinstance(d, int) else evaluate(own[axis], sizes) or 0
            for axis, d in enumerate(graph.types[graph.value_ids[name]].shape or ())
        )
        for name, own in formulas.items()
    }


def layout_of(model: Model, padding: Padding, sizes: Sizes, larger: Sizes) -> Layout:
    """Return the layout that pads the dimensions from `sizes` to `larger`.

    Where an axis is a sum of dimensions, what those on the left add comes before the real part.
    """
    if sizes == larger:
        return Layout([], [])
    graph = model.graph
    on_left = {**sizes, **{d.symbol: larger[d.symbol] for d in padding.dimensions if d.side == "left"}}
    steps = (sizes, on_left, larger)
    real, left, padded = (input_shapes(model, padding.inputs, each) for each in steps)
    inputs = [
        (at, padded[name], tuple(map(_real_part, real[name], left[name])), padding.values.get(name, 0))
        for at, name in enumerate(graph.names_of(graph.inputs))
        if name in real and real[name] != padded[name]
    ]
    inferred = lru_cache(lambda shapes: model.specialize(dict(shapes), {}).graph)
    outputs = []
    for at, name in enumerate(graph.names_of(graph.outputs)):
        for axis, formula in padding.outputs.get(name, {}).items():
            if formula is None:
                graphs = (inferred(tuple(shapes.items())) for shapes in (real, left, padded))
                shapes = (each.types[each.outputs[at]].shape or () for each in graphs)
                found: list[Any] = [shape[axis] if axis < len(shape) else None for shape in shapes]
            else:
                found = [evaluate(formula, each) for each in steps]
            if not all(isinstance(size, int) for size in found) or sorted(found) != found:
                raise NoBucket(f"the size of the output {name!r} is unknown for these input shapes")
            outputs.append((at, axis, found[2], _real_part(*found[:2])))
    return Layout(inputs, outputs)


def _real_part(size: int, with_left: int) -> slice:
    return slice(with_left - size, with_left)
