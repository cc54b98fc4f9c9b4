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
from ...model.generated_inputs import FREE_SIZE, generate_inputs
from ...model.input_axes import InputAxes, guesses
from ...model.padder import NoBucket, Sizes, input_shapes, sizes_in
from ...model.reference import Reference
from ...model.signature import Sample, checked_samples
from ...plumbing.text import listing
from ...verify.error import ROUNDING, relative_error

_ONE_SUM = 1e-6
"""The relative error of a long sum in float32."""
_FLOAT_RANGES = ((0.0, 1.0), (-1.5, -0.5), (-2.0, 2.0))
"""Zeros hide from a maximum among positive numbers, and from a minimum among negative ones."""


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
        self._samples, self._pad_values = samples, pad_values
        self.outputs = model.graph.names_of(model.graph.outputs)
        self.failure = "it gives no finite result"
        """Why the reference gave nothing to compare with, the last time that it did not."""
        self.axes, self._usual = self._working_axes()

    def _working_axes(self) -> tuple[InputAxes, dict[str, int]]:
        """Return the first view in which the model runs with another size for each dimension."""
        for step in (1, 32):  # A network with skip connections takes only multiples of its stride.
            for axes in guesses(self.model.graph):
                batches = {own[0] for own in axes.formulas.values() if 0 in own}
                start = {d: 2 if d in batches else FREE_SIZE // 4 * min(step, 4) for d in axes.dimensions}
                rising, falling = (
                    {d: start[d] + at * (1 if d in batches else step) for at, d in enumerate(order)}
                    for order in (axes.dimensions, axes.dimensions[::-1])
                )
                if all(self._result(self._inputs(axes, sizes, 0)) for sizes in (rising, falling)):
                    return axes, next(self._sample_sizes(axes), rising)
        for axes in reversed(list(guesses(self.model.graph))):
            for sizes in self._sample_sizes(axes):
                return axes, sizes
        raise self.cannot_check()

    def _sample_sizes(self, axes: InputAxes) -> Iterator[dict[str, int]]:
        for sample in self._samples:
            with suppress(NoBucket):
                yield sizes_in(axes.formulas, {name: sample[name].shape for name in axes.formulas})

    def cannot_check(self) -> OptionError:
        return OptionError(
            f"The buckets cannot be checked, since the model does not run on generated inputs: "
            f"{self.failure.rstrip('.')}. "
            "Give samples that are smaller than a bucket, with samples= or --samples."
        )

    def padding(self, buckets: Mapping[str, Sequence[int]]) -> list[Trial]:
        """Return trials that pad all of these dimensions at once, the smallest first."""
        found = []
        pairs = {symbol: _size_pairs(sizes) for symbol, sizes in buckets.items()}
        for turn in range(max(len(_FLOAT_RANGES), *map(len, pairs.values()))):
            chosen = {symbol: own[turn % len(own)] for symbol, own in pairs.items() if own}
            sizes = self._usual | {symbol: size for symbol, (size, _) in chosen.items()}
            larger = sizes | {symbol: bucket for symbol, (_, bucket) in chosen.items()}
            if expected := self._result(inputs := self._inputs(self.axes, sizes, turn)):
                found.append(Trial(sizes, larger, inputs, expected))
        for sample in self._samples:
            with suppress(NoBucket, ValueError):  # The sample is not smaller than any bucket.
                sizes = sizes_in(
                    self.axes.formulas, {name: sample[name].shape for name in self.axes.formulas}
                )
                larger = sizes | {d: min(b for b in own if b > sizes[d]) for d, own in buckets.items()}
                if expected := self._result(sample):
                    found.append(Trial(sizes, larger, sample, expected))
        for trial in found[:1]:
            self._check_repeatable(trial)
        return found

    def effect_of_rounding(self, trial: Trial) -> float:
        """Return how much the outputs change if the inputs and the first layer are off by rounding."""
        graph, random = self.model.graph, np.random.default_rng(0)
        layers = (node for node in graph.placed if graph.ops[node] in LAYERS)
        first = graph.names_of([max(graph.writes[node]) for node in islice(layers, 1)])
        given = {**trial.inputs, **dict(zip(first, self.reference.run(trial.inputs, first), strict=True))}
        for name, value in given.items():
            if isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size > 1:
                given[name] = (value * random.normal(1, _ONE_SUM, value.shape)).astype(np.float32)
        change = relative_error(self.reference.run(given, self.outputs), trial.expected)
        return change if math.isfinite(change) else 0.0

    def _check_repeatable(self, trial: Trial) -> None:
        graph = self.model.graph
        random = [graph.names[node] for node in graph.placed if graph.ops[node] in RANDOM_OPS]
        if (
            random
            and relative_error(self.reference.run(trial.inputs, self.outputs), trial.expected) > ROUNDING
        ):
            raise OptionError(
                f"The buckets cannot be checked, since {listing(random, 3)} draws random numbers. "
                "Give a sample that turns the noise off, with samples= or --samples."
            )

    def _inputs(self, axes: InputAxes, sizes: Sizes, turn: int) -> Sample:
        """Generate inputs. Floats of a fixed shape are settings, so a sample's are taken if there is one."""
        settings = {
            name: value
            for name, value in (self._samples[0] if self._samples else {}).items()
            if name not in axes.formulas and (not isinstance(value, np.ndarray) or is_float(value.dtype))
        }
        inputs = generate_inputs(self.model, input_shapes(self.model, axes.formulas, sizes), settings, turn)
        low, high = _FLOAT_RANGES[turn % len(_FLOAT_RANGES)]
        for name in inputs.keys() & axes.formulas.keys():
            if is_float(dtype := inputs[name].dtype):
                inputs[name] = (low + (high - low) * inputs[name]).astype(dtype)
            elif self._pad_values.get(name) == 1 and inputs[name].all():  # A mask in which 1 hides.
                inputs[name] = np.zeros_like(inputs[name])
        return checked_samples(self.model, [inputs])[0]

    def _result(self, inputs: Sample) -> list[Any]:
        """Return the reference's outputs, or nothing if it fails or gives only NaN, which proves nothing."""
        try:
            results = self.reference.run(inputs, self.outputs)
        except RunError as error:
            self.failure = plain_words(error)
            return []
        floats = [
            each for each in results if isinstance(each, np.ndarray) and is_float(each.dtype) and each.size
        ]
        return [] if any(np.isnan(each).all() for each in floats) else results


def _size_pairs(buckets: Sequence[int]) -> list[tuple[int, int]]:
    """Return sizes to try, each with its bucket: odd and even ones, with little padding and with much."""
    spans = [(low + 1, high) for low, high in zip((0, *buckets), buckets, strict=False) if high > low + 1]
    if not spans:  # Only a size of 0 can be padded, but that is tried as a sum's part at most.
        return [(buckets[-1] - 1, buckets[-1])] if buckets[-1] > 1 else []
    (least, first), (start, last) = spans[0], spans[-1]
    pairs = [
        (max(least, first // 2 + 1 - (first < 3)), first),
        (first - 1, first),
        (max(least, first // 2), first),
    ]
    pairs += [(least, first), (start, last), (max(start, (last - 1) // 32 * 32), last)]
    return list(dict.fromkeys(pairs))
