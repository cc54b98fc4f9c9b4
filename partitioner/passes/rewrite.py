"""Rewrites nodes that a device refuses, and keeps the rewrites that help."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from affinity.assign import supporting_devices

from ..core.errors import MemoryBudgetError, PinError, UnsupportedError
from ..core.model import Rewrite
from ..core.problem import Problem
from ..planning.pins import pins_of
from ..planning.solve import place
from .ask import ask_devices
from .context import Context, Pass

T = TypeVar("T")


def rewrite_refusals(problem: Problem, context: Context) -> Problem:
    """Try each device's rewrite rules on the nodes that it refuses and would otherwise get."""
    rules = [context.backends.of(target).capabilities.rules for target in problem.targets]
    ops = {rule.op for own in rules for rule in own}
    if not ops or not problem.model.rewritable:
        return problem
    graph, devices, pins, candidates = problem.graph, problem.devices, pins_of(problem), {}
    for node in graph.placed:
        if graph.ops[node] in ops and node not in graph.nested and graph.names[node] not in problem.remarks:
            name, able = graph.names[node], supporting_devices(problem.support.verdicts, [node])
            wanted = pins[node].devices if node in pins else range(len(devices))
            earlier = wanted[: next((at for at, device in enumerate(wanted) if device in able), None)]
            for_devices, needed = tuple(devices[d] for d in earlier), len(earlier) == len(wanted)
            candidates[name] = [
                Rewrite(
                    name, for_devices, needed, rule.replacement, f"the rule {rule.name!r} of {devices[d]}"
                )
                for d in earlier
                for rule in rules[d]
                if rule.matches(graph.node(node))
            ]
    return try_rewrites(problem, candidates, context)


def try_rewrites(
    problem: Problem, candidates: Mapping[str, Sequence[Rewrite]], context: Context, then: Pass | None = None
) -> Problem:
    """Apply to each node the first of its candidates that helps. The pass `then` runs on each trial first."""
    left = dict(candidates)
    while rewrites := [each[0] for each in left.values() if each]:
        trial = _applied(problem, [*problem.rewrites, *rewrites])
        declined = trial.model.provenance.declined
        useless = {rewrite: declined[rewrite.node] for rewrite in rewrites if rewrite.node in declined}
        if not useless:
            trial = ask_devices(trial, context)
            trial = then(trial, context) if then else trial
            useless = {rewrite: reason for rewrite in rewrites if (reason := _why_useless(trial, rewrite))}
            useless = useless or _beyond_budgets(trial, rewrites)
            if not useless:
                return trial
        problem = _with_remarks(problem, useless)
        left |= {rewrite.node: left[rewrite.node][1:] for rewrite in useless}
    return problem


def failed_rewrites(problem: Problem, failed: Collection[str]) -> dict[Rewrite, str]:
    """Return each rewrite that made one of the `failed` nodes and no longer helps, with the reason."""
    parts_of = problem.model.provenance.parts_of
    return {
        rewrite: "a node that it made failed to compile"
        for rewrite in problem.rewrites
        if not rewrite.needed
        and any(part in failed for part in parts_of(rewrite.node))
        and _why_useless(problem, rewrite)
    }


def without_rewrites(problem: Problem, useless: Mapping[Rewrite, str], context: Context) -> Problem:
    """Replay the log of rewrites without the `useless` ones, record why, and ask the devices again."""
    kept = [rewrite for rewrite in problem.rewrites if rewrite not in useless]
    return ask_devices(_applied(_with_remarks(problem, useless), kept), context)


def _applied(problem: Problem, rewrites: Sequence[Rewrite]) -> Problem:
    """Return the problem for the original model with these rewrites. Its devices must be asked again."""
    original = problem.original or problem.model
    model, names = original.apply(rewrites), problem.graph.names

    def renumbered(by_node: Mapping[int, T]) -> dict[int, T]:
        ids = model.graph.node_ids
        return {ids[names[node]]: entry for node, entry in by_node.items() if names[node] in ids}

    made = tuple(rewrite for rewrite in rewrites if rewrite.node in model.provenance.made)
    bodies, preferred = renumbered(problem.bodies), renumbered(problem.preferred)
    return replace(problem, model=model, original=original, rewrites=made, bodies=bodies, preferred=preferred)


def _beyond_budgets(trial: Problem, rewrites: Sequence[Rewrite]) -> dict[Rewrite, str]:
    """Return the rewrites that a model can do without, if it does not fit the devices' memory with them."""
    if any(target.memory is not None for target in trial.targets):
        with suppress(PinError, UnsupportedError):  # A later pass may still place such a node.
            try:
                place(trial)
            except MemoryBudgetError:
                return {each: "the model would not fit the budgets" for each in rewrites if not each.needed}
    return {}


def _why_useless(problem: Problem, rewrite: Rewrite) -> str | None:
    graph, devices = problem.graph, problem.devices
    for name in problem.model.provenance.parts_of(rewrite.node):
        if (node := graph.node_ids.get(name)) is not None:
            able = supporting_devices(problem.support.verdicts, [node])
            if not any(devices[device] in rewrite.for_devices for device in able):
                return f"no device that comes earlier takes {graph.describe(node)}"
    return None


def _with_remarks(problem: Problem, useless: Mapping[Rewrite, str]) -> Problem:
    remarks = {}
    for rewrite, reason in useless.items():
        action = "lowered" if rewrite.replacement is None else f"rewritten by {rewrite.rule}"
        remarks[rewrite.node] = f"It is not {action}, since {reason}."
    return problem.with_remarks(remarks)
