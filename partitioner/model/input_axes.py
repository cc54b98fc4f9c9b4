"""Gives each open axis of a model's inputs a formula, so that axes which must agree have the same one.

The dimensions in these formulas are called `d0`, `d1` and so on, since a model may name its own anything.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product

from affinity.graph import Dimension, Graph, ValueType

from .dimensions import names_in, renamed

_MOST_TO_PART = 6
_Shape = tuple[Dimension, ...]
_Tie = Callable[[_Shape, int], Hashable]
"""A guess at which axes agree: it gives those the same key."""


@dataclass(frozen=True)
class InputAxes:
    """One view of how the open axes of the inputs depend on each other."""

    formulas: dict[str, dict[int, str]]
    """For each input that has open axes, the formula of each."""
    symbols: dict[str, str]
    """For each name of a dimension in the model, its formula."""
    past: str | None = None
    """The dimension that counts the positions in a decoder's cache, if the model looks like one."""

    @property
    def dimensions(self) -> list[str]:
        """The dimensions whose sizes can be chosen freely."""
        return list({f: None for own in self.formulas.values() for f in own.values() if f.isidentifier()})


def open_inputs(graph: Graph) -> dict[str, ValueType]:
    """Return the tensor inputs, variables included, whose shapes are not fully known."""
    known = ((graph.value_names[value], graph.types[value]) for value in graph.inputs)
    return {name: kind for name, kind in known if kind.open}


def by_name(graph: Graph) -> InputAxes:
    """Return what the model itself states: axes agree if they have one name, or formulas of such names."""
    return _axes(_shapes(graph))


def guesses(graph: Graph) -> Iterator[InputAxes]:
    """Yield views to try out, since a model may name no axes, or give one dimension several names."""
    shapes, seen = _shapes(graph), []
    of_decoders = [(None, True, False), (_alike, True, False), (_alike, True, True)]
    tied = product((_alike, _from_the_first, _from_the_last), [False], (False, True))
    for tie, decoder, shared in (*of_decoders, (None, False, False), *tied):
        axes = _axes(shapes, tie, decoder, shared)
        if axes.formulas not in seen and (axes.past is not None) == decoder:
            seen.append(axes.formulas)
            yield axes


def parted(graph: Graph, axes: InputAxes) -> Iterator[InputAxes]:
    """Yield the views in which some axes that only a guess has tied have a dimension of their own."""
    shapes = _shapes(graph)
    places = [(name, axis, f) for name, own in axes.formulas.items() for axis, f in own.items()]
    in_sums = {symbol for *_, f in places if not f.isidentifier() for symbol in names_in(f)}
    fresh = f"d{max((int(symbol[1:]) for symbol in axes.dimensions), default=0) + 1}"
    for symbol in (symbol for symbol in axes.dimensions if symbol not in in_sums):
        keys = {(name, axis): shapes[name][axis] or (name, axis) for name, axis, f in places if f == symbol}
        members = list(dict.fromkeys(keys.values()))
        for number in range(1, len(members) // 2 + 1) if len(members) <= _MOST_TO_PART else ():
            for moved in combinations(members, number):
                formulas = {
                    name: {axis: fresh if keys.get((name, axis)) in moved else f for axis, f in own.items()}
                    for name, own in axes.formulas.items()
                }
                symbols = {name: fresh if name in moved else f for name, f in axes.symbols.items()}
                yield replace(axes, formulas=formulas, symbols=symbols)


def _alike(shape: _Shape, axis: int) -> Hashable:
    """Tie the first axes of all inputs, and the other axes of inputs that look the same."""
    return (axis, tuple(d if isinstance(d, int) else None for d in shape)) if axis else 0


def _from_the_first(shape: _Shape, axis: int) -> Hashable:
    """Tie the first open axes of all inputs, the second ones, and so on."""
    return sum(not isinstance(d, int) for d in shape[:axis])


def _from_the_last(shape: _Shape, axis: int) -> Hashable:
    return sum(not isinstance(d, int) for d in shape[axis:])


def _shapes(graph: Graph) -> dict[str, _Shape]:
    return {name: known.shape for name, known in open_inputs(graph).items() if known.shape is not None}


def _axes(
    shapes: Mapping[str, _Shape], tie: _Tie | None = None, decoder: bool = False, shared: bool = False
) -> InputAxes:
    """Axes agree if they share a name, or if `tie` says so. It applies to shared names only with `shared`."""
    uses = Counter(d for shape in shapes.values() for d in shape if isinstance(d, str))
    plain = [name for name in uses if names_in(name) == [name]]
    derived = {name for name in uses if name not in plain and set(names_in(name)) <= set(plain)}
    numbers: dict[object, str] = {}
    formulas: dict[str, dict[int, str]] = {name: {} for name in shapes}
    symbols: dict[str, str] = {}
    axes = [
        (name, axis, d) for name in shapes for axis, d in enumerate(shapes[name]) if not isinstance(d, int)
    ]
    for name, axis, stated in (each for each in axes if each[2] not in derived):
        key: object = stated or (name, axis)
        if tie and (shared or uses[str(stated)] < 2):
            key = tie(shapes[name], axis)
        formulas[name][axis] = symbols.get(stated or "") or numbers.setdefault(key, f"d{len(numbers)}")
        if stated:
            symbols[stated] = formulas[name][axis]
    for name, axis, stated in (each for each in axes if each[2] in derived):
        formulas[name][axis] = renamed(str(stated), symbols) or ""
    past = _tie_the_mask(shapes, formulas) if decoder else None
    symbols = {str(stated): formulas[name][axis] for name, axis, stated in axes if stated}
    return InputAxes(formulas, symbols, past)


def _tie_the_mask(shapes: Mapping[str, _Shape], formulas: dict[str, dict[int, str]]) -> str | None:
    """Make a decoder's mask as long as its past and its new positions together. Return the past's formula."""
    own = [name for name in shapes if "encoder" not in name.lower() and len(shapes[name]) > 1]
    cache = next((name for name in own if "past" in name.lower() and max(formulas[name]) > 0), None)
    masks = [name for name in own if "mask" in name.lower() and len(shapes[name]) - 1 in formulas[name]]
    if cache is None:
        return None
    tokens = next((name for name in own if name not in masks and "past" not in name.lower()), None)
    past, new = (
        formulas[cache][max(formulas[cache])],
        formulas[tokens].get(1, shapes[tokens][1]) if tokens else 1,
    )
    for name in masks:
        formulas[name][len(shapes[name]) - 1] = f"{past} + {new}"
    return past
