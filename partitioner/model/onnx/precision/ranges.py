"""Finds the nodes whose values, measured on samples, would overflow or vanish in a half type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto

from runtime.onnx_model import private_copy

from ....core.model import Provenance
from ....plumbing import progress
from ...reference import Reference
from ...signature import checked_samples
from ..model import OnnxModel
from ..propagate import propagate
from .halves import HalfType
from .narrow import pieces
from .range_probes import LEAST, PEAK, add_range_probes
from .sensitive import LAYERS_WITH_WEIGHTS
from .typed_graph import Step, TypedGraph, Use, Value, read_typed_graph

HEADROOM = 2.0
"""The margin on measured values, since other inputs may give larger ones than the samples do."""

_SINGULAR_AT_ZERO = {"Log": 0, "Reciprocal": 0, "Div": 1}
_SCALE_BY_CONSTANT = LAYERS_WITH_WEIGHTS | {"Mul", "Div", "Pow"}


@dataclass(frozen=True)
class OutOfRange:
    nodes: dict[str, str]
    """The nodes, at any depth, that read or write a value that does not fit, each with the reason."""
    ports: dict[str, str]
    """The model's inputs and outputs among those values."""


def measure_ranges(model: ModelProto, samples: Sequence[Mapping[str, Any]], half: HalfType) -> OutOfRange:
    """Find what does not fit a half type, by running a copy of a loaded, inlined `model` on each sample.

    Only two numbers are kept for each value.
    """
    typed_graph = read_typed_graph(private_copy(model))
    peaks, leasts = _ranges(typed_graph, samples)
    out_of_range: dict[Value, str] = {}
    for value, peak in peaks.items():
        if peak * HEADROOM > half.largest:
            out_of_range[value] = (
                f"{value.name!r} reaches {peak:.3g} on the samples, too much for {half.dtype}"
            )
        elif (least := leasts.get(value, peak)) < half.smallest and peak > 0:
            out_of_range[value] = (
                f"{value.name!r} is down to {least:.3g} on the samples, too little for {half.dtype}"
            )
    nodes = {}
    for step in typed_graph.steps:
        met = [*step.writes, *(use.value for use in step.reads if step.op not in ("Shape", "Size"))]
        if reason := next((out_of_range[v] for v in met if v in out_of_range), None) or _bad_factor(
            step, peaks, half
        ):
            nodes[step.node.name] = reason
    ports = [*typed_graph.inputs, *(use.value for use in typed_graph.outputs)]
    return OutOfRange(nodes, {value.name: out_of_range[value] for value in ports if value in out_of_range})


def _ranges(
    typed_graph: TypedGraph, samples: Sequence[Mapping[str, Any]]
) -> tuple[dict[Value, float], dict[Value, float]]:
    """Return each value's largest magnitude, and the least of those values that must not come near zero."""
    singular = {use.value for step in typed_graph.steps for use in step.reads if _is_singular(step, use)}
    output, range_probes = add_range_probes(typed_graph, singular)
    copy = private_copy(typed_graph.model)  # Folding drops weights that the typed graph points to.
    reference = Reference(OnnxModel(copy, propagate(copy, Provenance()), Provenance()))
    readings = np.full(len(range_probes), -np.inf)
    for done, sample in enumerate(checked_samples(reference.model, samples)):
        progress.report("Measuring ranges", done, len(samples))
        readings = np.fmax(readings, reference.run(sample, [output])[0])
    read = list(zip(range_probes, readings.tolist(), strict=True))
    peaks = {value: reading for (value, kind), reading in read if kind == PEAK}
    return peaks, {value: -reading for (value, kind), reading in read if kind == LEAST}


def _is_singular(step: Step, use: Use) -> bool:
    return _SINGULAR_AT_ZERO.get(step.op) == use.position


def _bad_factor(step: Step, peaks: Mapping[Value, float], half: HalfType) -> str | None:
    """Return why a constant factor does not fit, or None. Unlike a mask, it may not be clamped or lost."""
    if step.op in _SCALE_BY_CONSTANT and any(peaks.get(value, 0) > 0 for value in step.writes):
        for value in (use.value for use in step.reads if use.position < 2):
            if value.is_float and value.constant and value.stored:
                sizes = (np.abs(piece) for piece in pieces(value.stored))
                peak = max((float(size.max(where=size < np.inf, initial=0)) for size in sizes), default=0.0)
                if peak > half.largest or 0 < peak < half.smallest:
                    return f"its factor {value.name!r} reaches {peak:.3g}, which {half.dtype} cannot hold"
    return None
