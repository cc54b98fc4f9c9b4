"""Holds the rules for Pad, CenterCropPad and Tile."""

from typing import Any

import numpy as np

from affinity.graph import ABSENT

from ...shape_values import elements
from ...value_info import HOLE, ValueInfo
from ..axes import MOST_TERMS, clipped, cropped, padded, take
from ..builder import Builder, NotApplicable, Surroundings, Value, require
from ..rule import rule

_MOVERS = ("Cast", "Identity", "Reshape", "Slice", "Transpose")
_MOST_MOVES = 8


@rule("Pad")
def pad_in_plain_form(
    g: Builder, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    """Write a Pad with negative pads or with `axes` as a Slice and a Pad that has neither."""
    amounts = _constant_pads(g, x, pads, axes)
    require(axes or min(amounts, default=0) < 0)
    return padded(_cropped(x, amounts), [max(n, 0) for n in amounts], _fill(g, x, fill), g.attributes["mode"])


@rule("Pad")
def pad_as_concat(
    g: Builder, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    """Write a Pad as a Concat: with slices of the input, or in constant mode with blocks of the constant."""
    amounts, mode = _constant_pads(g, x, pads, axes), g.attributes["mode"]
    x = _cropped(x, amounts)
    for axis in range(x.rank):
        before, after = max(amounts[axis], 0), max(amounts[x.rank + axis], 0)
        if not before and not after:
            continue
        if mode == "constant":
            value = _fill(g, x, fill) or _zero(x)
            left, right = ([g.Expand(value, _shape_with(x, axis, n))] if n else [] for n in (before, after))
        else:
            require(x.size(axis) > 0 and before + after <= MOST_TERMS)
            sources = np.pad(np.arange(x.size(axis)), (before, after), mode)
            left, right = (
                _slices(x, axis, sources[:before]),
                _slices(x, axis, sources[len(sources) - after :]),
            )
        x = g.Concat(*left, x, *right, axis=axis)
    return x


@rule("Pad")
def pad_as_gather(
    g: Builder, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    """Write a Pad as a Gather for each axis, which is right for any pads that are set at run time."""
    if pads is None:
        raise NotApplicable("the pads are an attribute")
    chosen, mode = _axes(x, axes), g.attributes["mode"]
    known = _known(g, pads, 2 * len(chosen))
    moved = {axis: (at, at + len(chosen)) for at, axis in enumerate(chosen) if known[at :: len(chosen)].any()}
    source = x
    if mode == "constant":
        # Otherwise a device that refuses this Pad would refuse the one below too.
        require(not pads.is_constant or known.min(initial=0) < 0)
        source = padded(x, [int(axis in moved) for axis in range(x.rank)] * 2, _fill(g, x, fill))
    for axis, ends in moved.items():
        before, after = (g.Gather(pads, at) if known[at] == HOLE else g.constant(known[at]) for at in ends)
        source = g.Gather(source, _sources(g, mode, _length(x, axis), before, after), axis=axis)
    return source


@rule("CenterCropPad")
def center_crop_pad_as_pad(g: Builder, x: Value, shape: Value) -> Value:
    """Write a CenterCropPad as a Slice and a Pad."""
    amounts = [0] * (2 * x.rank)
    for axis, length in zip(g.attributes.get("axes") or range(x.rank), shape.content.tolist(), strict=True):
        change = length - x.size(axis)
        amounts[axis % x.rank] = int(change / 2)
        amounts[axis % x.rank + x.rank] = change - int(change / 2)
    return padded(cropped(x, amounts), [max(n, 0) for n in amounts])


@rule("Tile")
def tile_as_gather(g: Builder, x: Value, repeats: Value) -> Value:
    """Write a Tile as a Gather for each axis, which is right for repeats that are set at run time."""
    result = x
    for axis, count in enumerate(_known(g, repeats, x.rank)):
        if count != 1:
            times = take(repeats, 0, [axis]) if count == HOLE else g.constant([count], "int64")
            rows = g.Expand(g.Range(0, _length(x, axis), 1), g.Concat(times, [1], axis=0))
            result = g.Gather(result, rows.reshape([-1]), axis=axis)
    return result


def _sources(g: Builder, mode: str, length: Value, before: Value, after: Value) -> Value:
    """Return the position that each element of a padded axis comes from. Negative pads are cut off first."""
    if mode == "constant":  # The axis has got one element of the constant at each end.
        last = length + 1
        return clipped(g.Range(1 - before, last + after, 1), 0, last)
    places = g.Range(0 - before, length + after, 1)
    if mode == "edge":
        return clipped(places, 0, length - 1)
    start = _at_least(0 - before, 0)
    kept = length - start - _at_least(0 - after, 0)
    period = _at_least(kept if mode == "wrap" else kept * 2 - 2, 1)
    phase = g.Mod(places - start, period)
    return (phase if mode == "wrap" else g.Where(phase < kept, phase, period - phase)) + start


def _at_least(x: Value, low: int) -> Value:
    return x.builder.Where(x < low, low, x)


def _length(x: Value, axis: int) -> Value:
    g, size = x.builder, (x.info.type.shape or ())[axis]
    return g.constant(size, "int64") if isinstance(size, int) else g.Gather(g.Shape(x), axis)


def _axes(x: Value, axes: Value | None) -> list[int]:
    return [axis % x.rank for axis in axes.content.tolist()] if axes else list(range(x.rank))


def _constant_pads(g: Builder, x: Value, pads: Value | None, axes: Value | None) -> list[int]:
    """Return the pads of all axes, in the order of a Pad without `axes`."""
    amounts, chosen = np.zeros((2, x.rank), np.int64), _axes(x, axes)
    given = np.asarray(pads.content if pads else g.attributes.get("pads", ()))
    require(given.size == 2 * len(chosen))
    amounts[:, chosen] = given.reshape(2, len(chosen))
    return amounts.ravel().tolist()


def _cropped(x: Value, amounts: list[int]) -> Value:
    """Cut off the negative pads, unless one may be longer than its axis and eat into the opposite pad."""
    for axis in range(x.rank):
        least, most = sorted(amounts[axis :: x.rank])
        require(not least < 0 < most or -least <= x.size(axis), "a negative pad is longer than its axis")
    return cropped(x, amounts)


def _fill(g: Builder, x: Value, fill: Value | None) -> Value | None:
    if g.attributes["mode"] != "constant":
        return None
    return g.constant(g.attributes["value"], x.dtype) if g.opset < 11 else fill and fill.reshape([])


def _zero(x: Value) -> Value:
    return x.builder.constant("" if x.dtype == "string" else 0, x.dtype)


def _shape_with(x: Value, axis: int, length: int) -> Any:
    """Return the shape of `x` with another length for one axis."""
    sizes = [length if at == axis else size for at, size in enumerate(x.info.type.shape or ())]
    if all(isinstance(size, int) for size in sizes):
        return sizes
    shape = x.builder.Shape(x)
    parts = [take(shape, 0, range(axis)), [length], take(shape, 0, range(axis + 1, x.rank))]
    return x.builder.Concat(*parts[axis == 0 : 2 + (axis < x.rank - 1)], axis=0)


def _slices(x: Value, axis: int, sources: np.ndarray) -> list[Value]:
    """Return a slice for each run of neighbouring positions."""
    runs = [tuple(run) for run in np.split(sources, np.flatnonzero(np.diff(sources) != 1) + 1) if run.size]
    made = {run: take(x, axis, run) for run in dict.fromkeys(runs)}
    return [made[run] for run in runs]


def _known(g: Builder, vector: Value, length: int) -> np.ndarray:
    """Return the elements of an int64 vector, with a `HOLE` for each that is set at run time."""
    found = _followed(g.model, vector.name, _MOST_MOVES)
    return found if found is not None and found.shape == (length,) else np.full(length, HOLE)


def _followed(model: Surroundings, name: str, moves: int) -> np.ndarray | None:
    """Follow a partly known value back through nodes that only move elements, as torch's pads go through."""
    at = model.graph.producer[model.graph.value_ids[name]]
    node = None if at == ABSENT else model.proto.graph.node[at]
    if node is None or node.domain or node.op_type not in _MOVERS or not moves:
        return elements(model.infos[name])
    data = _followed(model, node.input[0], moves - 1)
    if data is None or model.infos[name].type.dtype != "int64":
        return elements(model.infos[name])
    others = [model.infos[other] if other else None for other in node.input[1:]]
    (result,) = model.inference.outputs(node, [ValueInfo.of_array(data), *others])
    return result.small() if result.partial is None else result.partial
