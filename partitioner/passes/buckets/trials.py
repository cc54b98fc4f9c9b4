"""Runs the reference on inputs with and without padding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from affinity.graph import LAYERS, RANDOM_OPS
from runtime.messages import plain_words
from runtime.tensors import is_float

from ...core.errors import OptionError, RunError
from ...core.model import Model
from ...model.generated_inputs import FREE_SIZE
from ...model.input_axes import InputAxes, guesses, parted
from ...model.padder import NoBucket, Sizes, sizes_in
from ...model.reference import Reference
from ...model.signature import Sample
from ...plumbing.text import listing
from ...verify.error import ROUNDING, relative_error
from .decisions import scores_of
from .trial_inputs import FLOAT_RANGES, TrialInputs, with_flags_off, with_lengths

_ONE_SUM = 1e-6
"""The relative error of a long sum in float32."""
_SCALES = ((FREE_SIZE // 4, 1), (FREE_SIZE, 32), (8 * FREE_SIZE, 32))
"""Sizes to start from, each with a step. Some networks take only multiples of a stride, or long inputs."""


@dataclass(frozen=True, eq=False)
class Trial:
    """Unpadded inputs with the reference's results, and the sizes that their dimensions are padded to."""

    sizes: Sizes
    larger: Sizes
    inputs: Sample
    expected: list[Any]


class Trials:
    """Makes inputs for one model, and runs them on the reference."""

    def __init__(self, model: Model, samples: Sequence[Sample], pad_values: Mapping[str, float]) -> None:
        self.model, self.reference = model, Reference(model)
        self._samples, self._inputs = samples, TrialInputs(model, samples, pad_values)
        self.outputs = model.graph.names_of(model.graph.outputs)
        self.watched = (*self.outputs, *model.graph.names_of(scores_of(model.graph)))
        """The values that a trial compares: the outputs, and then the scores behind decisions."""
        self.failure = "it gives no finite result"
        """Why the reference gave nothing to compare with, the last time that it did not."""
        self.axes, self._usual, self._steps = self._working_axes()

    def _working_axes(self) -> tuple[InputAxes, dict[str, int], dict[str, int]]:
        """Return the view of the axes, sizes that the model runs on, and a step by which each can grow."""
        graph = self.model.graph
        failures = []
        for start, step in _SCALES:
            for axes in guesses(graph):
                if self._runs(axes, start, step):
                    while finer := next((a for a in parted(graph, axes) if self._runs(a, start, step)), None):
                        axes = finer
                    return axes, _distinct_sizes(axes, axes.dimensions, start, step), _steps(axes, step)
            failures.append(self.failure)
        self.failure = failures[0]  # Long inputs may fail for their length alone.
        views = [(axes, list(self._sample_sizes(axes))) for axes in reversed(list(guesses(graph)))]
        axes, fitting = max(views, key=lambda view: (len(view[1]), view[0].past is not None))
        if not fitting:
            raise self.cannot_check()
        return axes, fitting[0][1], _steps(axes, 1)

    def _runs(self, axes: InputAxes, start: int, step: int) -> bool:
        """Tell whether the model runs with another size for each dimension, whichever is the largest."""
        orders = (axes.dimensions, axes.dimensions[::-1])
        sizes = (_distinct_sizes(axes, order, start, step) for order in orders)
        return all(self._result(self._inputs.usual(axes, each, 0)) for each in sizes)

    def _sample_sizes(self, axes: InputAxes) -> Iterator[tuple[Sample, dict[str, int]]]:
        for sample in self._samples:
            with suppress(NoBucket):
                yield sample, sizes_in(axes.formulas, {name: sample[name].shape for name in axes.formulas})

    def cannot_check(self) -> OptionError:
        return OptionError(
            f"The buckets cannot be checked, since the model does not run on generated inputs: "
            f"{self.failure.rstrip('.')}. "
            "Give samples that are smaller than a bucket, with samples= or --samples."
        )

    def padding(self, buckets: Mapping[str, Sequence[int]]) -> list[Trial]:
        """Return trials that pad all of these dimensions at once, while the other dimensions vary too."""
        found: list[Trial] = []
        pairs = {symbol: _size_pairs(sizes, symbol == self.axes.past) for symbol, sizes in buckets.items()}
        others = [{}, *({d: size + self._steps[d]} for d, size in self._usual.items() if d not in buckets)]
        others += [{d: 1} for d in sorted(_batches(self.axes) - buckets.keys())]
        for turn in range(max(len(FLOAT_RANGES), len(others), *map(len, pairs.values()))):
            chosen = {symbol: own[turn % len(own)] for symbol, own in pairs.items() if own}
            varied = others[turn % len(others)]
            trials = list(self._generated(self._usual | varied, chosen, turn))
            found += self._generated(self._usual, chosen, turn) if varied and not trials else trials
        for sample, sizes in self._sample_sizes(self.axes):
            larger = {
                d: min((b for b in own if b > sizes[d]), default=sizes[d]) for d, own in buckets.items()
            }
            if sizes | larger != sizes and (expected := self._result(sample)):
                found.append(Trial(sizes, sizes | larger, sample, expected))
        for trial in found[:1]:
            self._check_repeatable(trial)
        return found

    def _generated(self, others: Sizes, pairs: Mapping[str, tuple[int, int]], turn: int) -> Iterator[Trial]:
        """Yield a trial with these sizes and buckets for each setting of lengths and flags that runs."""
        padded = {symbol: size for symbol, (size, _) in pairs.items()}
        sizes, buckets = {**others, **padded}, {symbol: bucket for symbol, (_, bucket) in pairs.items()}
        usual = self._inputs.usual(self.axes, sizes, turn)
        changes = (with_lengths(usual, self.axes, padded), with_flags_off(usual, self.axes))
        for inputs in (usual, *(usual | change for change in changes if change)):
            if expected := self._result(inputs):
                yield Trial(sizes, sizes | buckets, inputs, expected)

    def effect_of_rounding(self, trial: Trial) -> float:
        """Return how much the outputs change if the inputs and the first layer are off by rounding."""
        graph, random = self.model.graph, np.random.default_rng(0)
        layers = (node for node in graph.placed if graph.ops[node] in LAYERS)
        first = graph.names_of([max(graph.writes[node]) for node in islice(layers, 1)])
        given = {**trial.inputs, **dict(zip(first, self.reference.run(trial.inputs, first), strict=True))}
        for name, value in given.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size > 1:
                given[name] = (value * random.normal(1, _ONE_SUM, value.shape)).astype(np.float32)
        change = relative_error(self.reference.run(given, self.watched), trial.expected)
        return change if math.isfinite(change) else 0.0

    def _check_repeatable(self, trial: Trial) -> None:
        graph = self.model.graph
        random = [graph.names[node] for node in graph.placed if graph.ops[node] in RANDOM_OPS]
        if (
            random
            and relative_error(self.reference.run(trial.inputs, self.watched), trial.expected) > ROUNDING
        ):
            raise OptionError(
                f"The buckets cannot be checked, since {listing(random, 3)} draws random numbers. "
                "Give a sample that turns the noise off, with samples= or --samples."
            )

    def _result(self, inputs: Sample) -> list[Any]:
        """Return the reference's outputs, or nothing if it fails or gives only NaN, which proves nothing."""
        try:
            results = self.reference.run(inputs, self.watched)
        except RunError as error:
            self.failure = plain_words(error)
            return []
        arrays = (each for each in results[: len(self.outputs)] if isinstance(each, np.ndarray))
        floats = [each for each in arrays if is_float(each.dtype) and each.size]
        return [] if any(np.isnan(each).all() for each in floats) else results


def _steps(axes: InputAxes, step: int) -> dict[str, int]:
    batches = _batches(axes)
    return {d: 1 if d in batches else step for d in axes.dimensions}


def _distinct_sizes(axes: InputAxes, order: Sequence[str], start: int, step: int) -> dict[str, int]:
    batches = _batches(axes)
    return {d: 2 + at if d in batches else start + at * step for at, d in enumerate(order)}


def _batches(axes: InputAxes) -> set[str]:
    return {own[0] for own in axes.formulas.values() if 0 in own}


def _size_pairs(buckets: Sequence[int], may_be_empty: bool) -> list[tuple[int, int]]:
    """Return sizes to try, each with its bucket: odd and even ones, with little padding and with much.

    Each bucket is tried with its smallest size, since a model may behave otherwise from some size on.
    """
    empty = [(0, buckets[0])] if may_be_empty and buckets[0] else []
    spans = [(low + 1, high) for low, high in zip((0, *buckets), buckets, strict=False) if high > low + 1]
    if not spans:  # Only a size of 0 can be padded, but that is tried as a sum's part at most.
        return [(buckets[-1] - 1, buckets[-1]), *empty] if buckets[-1] > 1 else empty
    (least, first), (start, last) = spans[0], spans[-1]
    pairs = [
        (max(least, first // 2 + 1 - (first < 3)), first),
        (first - 1, first),
        (max(least, first // 2), first),
    ]
    return list(dict.fromkeys([*pairs, *spans, (max(start, (last - 1) // 32 * 32), last), *empty]))
