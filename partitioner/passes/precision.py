"""Chooses the nodes that run in half precision on the devices that were asked to use it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from affinity import Cause, Claim, Verdict
from affinity.claims import claims_on_each
from runtime.tensors import HALF_TYPES

from ..core.problem import Problem
from ..core.target import Target
from ..model.formats import half_precision
from ..planning.support import CLAIMED, units_to_ask
from .context import Context

if TYPE_CHECKING:
    from ..model.half_precision import HalfChoice


def choose_precision(problem: Problem, context: Context) -> Problem:
    """Add claims that say, for each node at any depth, that it runs in half or why it stays float32."""
    out_of_range = dict(problem.forced_fp32)
    for precision in sorted({t.precision for t in problem.targets if t.precision}) if context.samples else ():
        out_of_range |= half_precision(problem.model.format).out_of_range(
            problem.model, precision, context.samples
        )
    return _choose(problem, context, out_of_range) if any(t.precision for t in problem.targets) else problem


def _choose(problem: Problem, context: Context, out_of_range: Mapping[str, str]) -> Problem:
    claims: list[Claim] = []
    forced: dict[str, str] = {}
    for target in problem.targets:
        if target.precision:
            choice = half_precision(problem.model.format).choose(
                problem.model, target.precision, out_of_range
            )
            claims += _ask_in_half(problem, context, target, target.precision, choice)
            forced |= choice.forced
    bodies = {
        node: {name: _choose(body, context, out_of_range) for name, body in inner.items()}
        for node, inner in problem.bodies.items()
    }
    return replace(problem.with_claims(claims), forced_fp32=forced, bodies=bodies)


def _ask_in_half(
    problem: Problem, context: Context, target: Target, precision: str, choice: HalfChoice
) -> Iterator[Claim]:
    graph, verdicts, model = problem.graph, problem.verdicts(target.name), problem.model
    convert = partial(half_precision(model.format).convert_probe, precision=precision)
    query = replace(context.oracle.query(model, target, precision), convert=convert)

    def note(refusal: str | None) -> Verdict:
        if refusal is None:
            return Verdict(True, f"in {precision}", Cause.PRECISION, half=True)
        return _stays(f"it has no {HALF_TYPES[precision]} kernel: {refusal}")

    units = [
        unit
        for unit in units_to_ask(problem)
        if any(graph.names[node] in choice.wanted for node in unit)
        and all(verdicts[node].accepted or verdicts[node].cause is Cause.SUPPORT for node in unit)
        and not (target.capabilities.static_shapes and any(map(graph.reads_open_shape, unit)))
    ]
    answers = query.ask(units) if model.mixes_precisions else [None] * len(units)
    refusals = {node: answer for unit, answer in zip(units, answers, strict=True) for node in unit}
    if model.mixes_precisions:  # A device may have a kernel only in half precision.
        gained = [
            node for node, refusal in refusals.items() if refusal is None and not verdicts[node].accepted
        ]
        yield from claims_on_each(target.name, graph, dict.fromkeys(gained, CLAIMED))
    notes = {node: note(refusal) for node, refusal in refusals.items()}
    for name, reason in choice.kept.items():
        if name in graph.node_ids and name not in choice.wanted:
            notes[graph.node_ids[name]] = _stays(reason)
    yield from claims_on_each(target.name, graph, notes)

    # The nodes of a joint claim share one precision, or a Cast would stand between them.
    joint = [each for each in problem.support.joint if each.claim.device == target.name]
    for each, answer in zip(joint, query.ask([each.nodes for each in joint]), strict=True):
        whole = all(name in choice.wanted for name in each.claim.nodes)
        yield replace(
            each.claim, verdict=note(answer) if whole else _stays("the nodes that it is fused with do")
        )


def _stays(reason: str) -> Verdict:
    return Verdict(True, f"and it stays float32 since {reason}", Cause.PRECISION)
