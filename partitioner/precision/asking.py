"""Asking devices about nodes in half precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from affinity import Verdict

from ..devices import Target
from ..formats.source import Source
from ..graph import ABSENT
from ..planning.ask import Asker, units_to_ask

if TYPE_CHECKING:
    from ..formats.onnx.source import OnnxSource


def misfits_on(
    source: Source, targets: Sequence[Target], samples: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    """The nodes of an ONNX model whose values on `samples` do not fit a half type in use."""
    from ..passes.precision.halves import half_named
    from .ranges import measure_misfits

    model = cast("OnnxSource", source).model
    halves = sorted({target.precision for target in targets if target.precision})
    return {
        n: why
        for half in halves
        for n, why in measure_misfits(model, samples, half_named(half)).nodes.items()
    }


def in_half(
    asker: Asker, source: Source, groups: Sequence[Sequence[int]], verdicts: Mapping[str, list[Verdict]]
) -> tuple[dict[str, list[Verdict]], dict[str, str]]:
    """The verdicts with `half` set where a node is converted, and the nodes that stay float32 everywhere."""
    columns, held = {name: list(column) for name, column in verdicts.items()}, dict[str, str]()
    graph = source.graph
    for target in (target for target in asker.targets if target.precision):
        column = columns[target.name]
        if source.format == "onnx":
            held |= _ask_onnx(asker, cast("OnnxSource", source), groups, target, column)
            continue
        for node in graph.placed:  # OpenVINO picks the nodes to keep by itself.
            values = (value for value in (*graph.reads[node], *graph.writes[node]) if value != ABSENT)
            if column[node].accepted and any(graph.types[value].dtype == "float32" for value in values):
                column[node] = _converted(column[node], target)
    return columns, held


def _ask_onnx(
    asker: Asker, source: OnnxSource, groups: Sequence[Sequence[int]], target: Target, column: list[Verdict]
) -> dict[str, str]:
    from ..passes.precision.decide import decide
    from ..passes.precision.flow import PORT
    from ..passes.precision.halves import half_named
    from .conversion import held_steps
    from .onnx_cuts import converted, flow_of

    graph, half, flow = source.graph, half_named(target.precision), flow_of(source)
    held = held_steps(flow, half, asker.misfits)
    choice = decide(flow, half, held, ())
    slots = choice.half | choice.either
    wanted = {s.outermost().node.name for s in flow.steps if not slots.isdisjoint([*s.reads, *s.writes])}
    units = [
        unit
        for unit in units_to_ask(source, groups)
        if any(graph.names[node] in wanted for node in unit)
        and all(column[node].accepted or column[node].cause == "support" for node in unit)
    ]
    prober = replace(
        asker.prober(source, target, half.name), convert=lambda probe: converted(probe, half, ())
    )
    for unit, verdict in zip(units, prober.ask(units), strict=True):
        for node in unit:
            if verdict.accepted:
                column[node] = _converted(column[node] if column[node].accepted else verdict, target)
            elif column[node].accepted:
                column[node] = _kept(column[node], f"it has no {half.dtype} kernel: {verdict.reason}")
    for step, reason in choice.kept.items():
        node = graph.node_ids.get(step.node.name, ABSENT)
        if node != ABSENT and step.op != PORT and column[node].accepted and step.node.name not in wanted:
            column[node] = _kept(column[node], reason)
    return {step.node.name: reason for step, reason in held.items() if step.op != PORT}


def _converted(verdict: Verdict, target: Target) -> Verdict:
    return replace(verdict, reason=f"{verdict.reason}, in {target.precision}", half=True)


def _kept(verdict: Verdict, reason: str) -> Verdict:
    return replace(verdict, reason=f"{verdict.reason}, and it stays float32 since {reason}")
