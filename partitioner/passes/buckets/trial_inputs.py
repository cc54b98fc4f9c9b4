"""Generates inputs on which padding shows, if it changes anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runtime.tensors import is_float

from ...core.model import UNSET, Model
from ...model.generated_inputs import generate_inputs
from ...model.input_axes import InputAxes
from ...model.padder import Sizes, input_shapes
from ...model.signature import Sample, checked_samples

FLOAT_RANGES = ((0.0, 1.0), (-1.5, -0.5), (-2.0, 2.0))
"""Zeros hide from a maximum among positive numbers, and from a minimum among negative ones."""
_LONGEST_SETTING = 8


class TrialInputs:
    """Makes a value for each input and variable of one model. Each turn gives other values."""

    def __init__(self, model: Model, samples: Sequence[Sample], pad_values: Mapping[str, float]) -> None:
        self._model, self._pad_values = model, pad_values
        self._settings = {
            name: value for name, value in (samples[0] if samples else {}).items() if _is_setting(value)
        }

    def usual(self, axes: InputAxes, sizes: Sizes, turn: int) -> dict[str, Any]:
        """Return inputs that most models run on. Settings are those of a sample, if there is one."""
        model, shapes = self._model, input_shapes(self._model, axes.formulas, sizes)
        settings = {name: value for name, value in self._settings.items() if name not in shapes}
        drawn = generate_inputs(model, shapes, settings, turn)
        inputs, random = checked_samples(model, [drawn])[0], np.random.default_rng(turn)
        low, high = FLOAT_RANGES[turn % len(FLOAT_RANGES)]
        for name, shape in shapes.items():
            dtype, padding = inputs[name].dtype, self._pad_values.get(name, 0)
            if is_float(dtype) and "mask" in name.lower():
                inputs[name] = np.full(shape, padding == 0, dtype)
            elif is_float(dtype):
                inputs[name] = random.uniform(low, high, shape).astype(dtype)
            elif name not in drawn:  # It has a default, which is of another shape.
                inputs[name] = np.resize(inputs[name], shape)
            elif padding == 1 and inputs[name].all():  # A mask in which 1 hides.
                inputs[name] = np.zeros_like(inputs[name])
        for name in (name for name in inputs if turn and name not in drawn and name not in shapes):
            value = inputs[name]  # A variable or a default. Zeros are a state before the first call.
            if name.endswith(UNSET):
                inputs[name] = np.zeros_like(value)
            elif isinstance(value, np.ndarray) and is_float(value.dtype) and not value.any():
                inputs[name] = np.asarray(random.random(value.shape), value.dtype)
        return inputs


def with_lengths(inputs: Sample, axes: InputAxes, padded: Sizes) -> dict[str, Any]:
    """Return the inputs that may state a length, each with the size that a padded dimension has."""
    found = {}
    for name, value in inputs.items():
        if isinstance(value, np.ndarray) and value.dtype in ("int32", "int64") and value.ndim < 2:
            others = [size for d, size in padded.items() if d not in axes.formulas.get(name, {}).values()]
            if others and (value == 1).all() and "mask" not in name.lower():
                found[name] = np.full_like(value, min(others))
    return found


def with_flags_off(inputs: Sample, axes: InputAxes) -> dict[str, Any]:
    """Return the inputs that may choose a branch, each with the value that is not generated."""
    return {
        name: np.zeros_like(value)
        for name, value in inputs.items()
        if isinstance(value, np.ndarray) and value.dtype == bool and value.size == 1 and value.all()
        if name not in axes.formulas
    }


def _is_setting(value: Any) -> bool:
    """Tell whether a value is no tensor, or a few floats such as the scale of a model's noise."""
    return not isinstance(value, np.ndarray) or (is_float(value.dtype) and value.size <= _LONGEST_SETTING)
