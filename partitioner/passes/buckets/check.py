"""Turns the user's buckets into a padding that was checked on the reference, or refuses them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from affinity.graph import ABSENT, Graph
from runtime.messages import plain_words
from runtime.tensors import is_float, numpy_type

from ...core.errors import OptionError, RunError
from ...core.model import Model
from ...core.shapes import SIDES, Bucketed, Padding, ShapeOptions
from ...model.dimensions import names_in
from ...model.fixed_inputs import check_names
from ...model.input_axes import InputAxes, open_inputs
from ...model.named_shapes import dimension_names, input_axis
from ...model.padder import NoBucket, layout_of
from ...model.signature import Sample
from ...plumbing import progress
from ...plumbing.text import listing, suggest
from ...verify.error import relative_error
from .first_mixer import first_mixer, inner_error
from .output_sizes import Run, output_formulas
from .trials import Trial, Trials

FULL, HALF = 1e-4, 1e-2
"""The change in an output that is put down to rounding, in float32 and in a model with half precision."""
_MARGIN = 4


def checked_padding(model: Model, wishes: ShapeOptions, samples: Sequence[Sample]) -> Padding:
    """Return the padding for the user's buckets, or raise `OptionError` if it would change the answer."""
    places = {name: _axis_named(model.graph, name) for name in wishes.buckets}
    _check_inputs(model.graph, wishes.pad_values)
    progress.report("Checking the buckets")
    trials = Trials(model, samples, wishes.pad_values)
    checker = _Checker(trials, dict(wishes.pad_values))
    dimensions: dict[str, Bucketed] = {}
    for name, (given, axis) in places.items():
        symbol = _free_dimension(trials.axes, name, given, axis)
        wanted = Bucketed(name, symbol, wishes.buckets[name], wishes.pad_sides.get(name, ""))
        if (other := dimensions.get(symbol)) is None:
            dimensions[symbol] = checker.on_a_safe_side(wanted)
        elif other.sizes != wanted.sizes or wanted.side not in ("", other.side):
            raise OptionError(f"{other.name!r} and {name!r} are one dimension, with other buckets. Keep one.")
    return checker.together(tuple(dimensions.values()))


def _axis_named(graph: Graph, typed: str) -> tuple[str, int]:
    """Return an input and an axis that has the dimension which the user named."""
    inputs = {graph.value_names[value]: graph.types[value] for value in graph.given_inputs}
    axes = [(name, axis, d) for name, known in inputs.items() for axis, d in enumerate(known.shape or ())]
    opened = [(name, axis, d) for name, axis, d in axes if not isinstance(d, int)]
    place = next(((name, axis) for name, axis, d in opened if d == typed), None) or input_axis(inputs, typed)
    if place in [each[:2] for each in opened] and place:
        return place
    known = list(dict.fromkeys(str(d or f"{name}:{axis}") for name, axis, d in opened))
    if place or typed in dimension_names(inputs):
        raise OptionError(
            f"buckets names {typed!r}, which is no open axis. The open ones are {listing(known)}."
        )
    raise OptionError(
        f"buckets names {typed!r}, which is no open dimension of the model's inputs.{suggest(typed, known)} "
        f"The open ones are {listing(known, 12)}."
    )


def _check_inputs(graph: Graph, pad_values: Mapping[str, float]) -> None:
    given = {graph.value_names[value]: graph.types[value] for value in graph.given_inputs}
    check_names("pad_values", pad_values, given)
    for name, known in open_inputs(graph).items():
        if name not in given or known.shape is None:
            cause = "has an unknown rank" if name in given else "is a variable with an open shape"
            raise OptionError(
                f"Inputs cannot be padded, since {name!r} {cause}. Fix its shape, or drop buckets."
            )
    for name, value in pad_values.items():
        dtype = numpy_type(str(given[name].dtype))
        with np.errstate(all="ignore"):
            fits = is_float(dtype) or (math.isfinite(value) and np.array(value).astype(dtype) == value)
        if not fits or dtype.kind == "O":
            raise OptionError(
                f"Input {name!r} is {given[name]}, so it cannot be padded with {value!r}. Give another value."
            )


def _free_dimension(axes: InputAxes, typed: str, given: str, axis: int) -> str:
    if (formula := axes.formulas[given][axis]).isidentifier():
        return formula
    names = {f: f"{name}:{at}" for name, own in reversed(axes.formulas.items()) for at, f in own.items()}
    names |= {symbol: name for name, symbol in axes.symbols.items()}
    parts = [names[symbol] for symbol in names_in(formula)]
    raise OptionError(f"The size of {typed!r} follows from {listing(parts)}. Give buckets for those instead.")


@dataclass(frozen=True)
class _Change:
    """A trial in which padding changed an output, or in which the padded run failed."""

    padding: Padding
    trial: Trial
    padded: Sample
    output: int = 0
    """The position of the value that changed, among those that are watched."""
    error: float = math.inf
    failure: str = ""


class _Checker:
    def __init__(self, trials: Trials, pad_values: dict[str, float]) -> None:
        self._trials, self._model, self._values = trials, trials.model, pad_values
        graph = self._model.graph
        self._inputs = graph.names_of(graph.inputs)
        self._bound = (
            HALF
            if any(
                known.dtype in ("float16", "bfloat16") and not constant
                for known, constant in zip(graph.types, graph.constant, strict=True)
            )
            else FULL
        )
        self._symbolic = self._model.symbolic_shapes(trials.axes.formulas)
        self._trials_for = cache(lambda buckets: trials.padding(dict(buckets)))
        self._safe: list[tuple[Run, Run]] = []
        self._checked: dict[tuple[Bucketed, ...], Padding] = {}

    def on_a_safe_side(self, wanted: Bucketed) -> Bucketed:
        """Return a dimension with the side that the user stated, or else the first side that is safe."""
        sides = SIDES[::-1] if wanted.symbol == self._trials.axes.past else SIDES
        changes = []
        for side in [wanted.side] if wanted.side else sides:
            if not (change := self._change((replace(wanted, side=side),))):
                return replace(wanted, side=side)
            changes.append(change)
        raise self._refusal(changes[0], either_side=len(changes) > 1)

    def together(self, dimensions: tuple[Bucketed, ...]) -> Padding:
        if dimensions not in self._checked and (change := self._change(dimensions)):
            raise self._refusal(change, either_side=False)
        return self._checked[dimensions]

    def _change(self, dimensions: tuple[Bucketed, ...]) -> _Change | None:
        """Run all trials on these dimensions. Return the first that changes an output, if any does."""
        trials = self._trials_for(tuple((each.symbol, each.sizes) for each in dimensions))
        if not trials:
            raise self._trials.cannot_check()
        padding, runs = Padding(dimensions, self._trials.axes.formulas, {}, self._values), []
        for done, trial in enumerate(trials):
            progress.report(f"Checking the buckets of {dimensions[-1].name}", done, len(trials))
            padded = self._padded(padding, trial)
            try:
                runs.append(self._trials.reference.run(padded, self._trials.watched))
            except RunError as error:
                return _Change(padding, trial, padded, failure=plain_words(error))
        pairs = [((t.sizes, t.expected), (t.larger, got)) for t, got in zip(trials, runs, strict=True)]
        padding = replace(
            padding, outputs=output_formulas(self._trials.outputs, self._symbolic, [*self._safe, *pairs])
        )
        for trial, got in zip(trials, runs, strict=True):
            errors = self._errors(padding, trial, got)
            if (worst := max(errors)) > self._bound and not self._is_rounding(worst, trial):
                return _Change(padding, trial, self._padded(padding, trial), errors.index(worst), worst)
        self._safe += pairs
        self._checked[dimensions] = padding
        return None

    def _is_rounding(self, error: float, trial: Trial) -> bool:
        """Other sizes are summed in another order, and a deep model magnifies that on generated inputs."""
        return error <= HALF and error <= _MARGIN * self._trials.effect_of_rounding(trial)

    def _padded(self, padding: Padding, trial: Trial) -> Sample:
        layout = layout_of(self._model, replace(padding, outputs={}), trial.sizes, trial.larger)
        return dict(
            zip(self._inputs, layout.padded([trial.inputs[name] for name in self._inputs]), strict=True)
        )

    def _errors(self, padding: Padding, trial: Trial, got: list[Any]) -> list[float]:
        with suppress(NoBucket, RunError):  # An output whose size depends on data is compared as it is.
            got = layout_of(self._model, padding, trial.sizes, trial.larger).cut(got)
        sides, outputs = {each.side for each in padding.dimensions}, len(self._trials.outputs)
        return [
            relative_error(*pair) if at < outputs else inner_error(*pair, sides, self._bound)
            for at, pair in enumerate(zip(got, trial.expected, strict=True))
        ]

    def _refusal(self, change: _Change, either_side: bool) -> OptionError:
        graph, dimensions, trial = self._model.graph, change.padding.dimensions, change.trial
        steps = " and ".join(
            f"{d.name!r} from {trial.sizes[d.symbol]} to {trial.larger[d.symbol]}" for d in dimensions
        )
        subject = f"Buckets on {listing([each.name for each in dimensions])} are refused"
        if change.failure:
            return OptionError(
                f"{subject}: padding {steps} makes the model fail. "
                f"{change.failure.rstrip('.')}. Give sizes that the model takes, or other pad_values."
            )
        name = self._trials.watched[change.output]
        output, cause = graph.value_ids[name], f"the output {name!r} holds padding"
        if graph.producer[output] != ABSENT:
            sides = {each.side for each in dimensions}
            node = first_mixer(
                self._trials.reference, trial.inputs, change.padded, output, sides, self._bound / 10
            )
            cause = f"node {graph.names[node]!r} ({graph.ops[node]}) first mixes padding into the result"
        kind = "output" if name in self._trials.outputs else "scores"
        effect = f"by {change.error:.2g}" if math.isfinite(change.error) else "altogether"
        return OptionError(
            f"{subject}: {cause}. Padding {steps} changes the {kind} {name!r} {effect}"
            f"{', and the other side is no better' if either_side else ''}. "
            "Drop these buckets or, if another value or side hides the padding, state it with "
            "pad_values= or pad_sides=."
        )
