"""The nodes whose values, measured on samples, would overflow or vanish in a half type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto

from runtime.onnx_model import private_copy

from .. import progress
from ..checking.reference import Reference
from ..feed import checked_samples
from ..formats.onnx.read import prepare
from ..passes.precision.flow import Flow, Step, Use, Value, read_flow
from ..passes.precision.gauges import LEAST, PEAK, add_gauges
from ..passes.precision.halves import Half
from ..passes.precision.narrow import pieces
from ..passes.precision.sensitive import LAYERS

HEADROOM = 2.0
"""Other inputs may give larger values than the samples do."""

_SINGULAR_AT_ZERO = {"Log": 0, "Reciprocal": 0, "Div": 1}
_SCALE_BY_CONSTANT = LAYERS | {"Mul", "Div", "Pow"}


@dataclass(frozen=True)
class Misfits:
    nodes: dict[str, str]
    """The nodes, at any depth, that read or write a value that does not fit, each with the reason."""
    ports: dict[str, str]
    """The model's inputs and outputs among those values."""


def measure_misfits(model: ModelProto, samples: Sequence[Mapping[str, Any]], half: Half) -> Misfits:
    """Run a copy of a loaded, inlined `model` on each sample. Only two numbers are kept for each value."""
    flow = read_flow(private_copy(model))
    peaks, leasts = _ranges(flow, samples)
    misfits: dict[Value, str] = {}
    for value, peak in peaks.items():
        if peak * HEADROOM > half.largest:
            misfits[value] = f"{value.name!r} reaches {peak:.3g} on the samples, too much for {half.dtype}"
        elif (least := leasts.get(value, peak)) < half.smallest and peak > 0:
            misfits[value] = (
                f"{value.name!r} is down to {least:.3g} on the samples, too little for {half.dtype}"
            )
    nodes = {}
    for step in flow.steps:
        met = [*step.writes, *(use.value for use in step.reads if step.op not in ("Shape", "Size"))]
        if reason := next((misfits[v] for v in met if v in misfits), None) or _bad_factor(step, peaks, half):
            nodes[step.node.name] = reason
    ports = [*flow.inputs, *(use.value for use in flow.outputs)]
    return Misfits(nodes, {value.name: misfits[value] for value in ports if value in misfits})


def _ranges(
    flow: Flow, samples: Sequence[Mapping[str, Any]]
) -> tuple[dict[Value, float], dict[Value, float]]:
    """The largest size of each value, and the least of those that must not come near zero."""
    singular = {use.value for step in flow.steps for use in step.reads if _is_singular(step, use)}
    output, gauges = add_gauges(flow, singular)
    copy = private_copy(flow.model)  # Folding drops weights that the flow still points to.
    reference = Reference(prepare(copy))
    readings = np.full(len(gauges), -np.inf)
    for done, sample in enumerate(checked_samples(reference.source, samples)):
        progress.report("Measuring ranges", done, len(samples))
        readings = np.fmax(readings, reference.run(sample, [output])[0])
    read = list(zip(gauges, readings.tolist(), strict=True))
    peaks = {value: reading for (value, kind), reading in read if kind == PEAK}
    return peaks, {value: -reading for (value, kind), reading in read if kind == LEAST}


def _is_singular(step: Step, use: Use) -> bool:
    return _SINGULAR_AT_ZERO.get(step.op) == use.position


def _bad_factor(step: Step, peaks: Mapping[Value, float], half: Half) -> str | None:
    """A mask may be clamped. A factor that shows in the result may be neither clamped nor lost."""
    if step.op in _SCALE_BY_CONSTANT and any(peaks.get(value, 0) > 0 for value in step.writes):
        for value in (use.value for use in step.reads if use.position < 2):
            if value.is_float and value.constant and value.stored:
                sizes = (np.abs(piece) for piece in pieces(value.stored))
                peak = max((float(size.max(where=size < np.inf, initial=0)) for size in sizes), default=0.0)
                if peak > half.largest or 0 < peak < half.smallest:
                    return f"its factor {value.name!r} reaches {peak:.3g}, which {half.dtype} cannot hold"
    return None
