"""Moves the model to another opset if a preferred device refuses nodes only for the version of their op.

The opset belongs to the whole model, so it changes only if every node keeps its exact meaning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

from affinity import Cause
from affinity.assign import supporting_devices

from ..core.errors import MemoryBudgetError, PinError, UnsupportedError
from ..core.model import WHOLE_MODEL, ModelWithOpset, Rewrite
from ..core.problem import Problem
from ..planning.pins import pins_of
from ..planning.solve import arrange
from ..plumbing import progress
from ..plumbing.text import count
from .ask import ask_devices
from .context import Context
from .rewrite import LONGEST_CHAIN, is_too_open, rewrite_refusals
from .rewrite_log import applied

_SETTLED = (21, 13)
"""The opsets that devices know best. One question in each shows whether another opset can help at all."""
_USUAL = range(11, 22)
"""In these opsets, a device that is presumed to take the whole model is not asked about single nodes."""
_MOST_TRIALS = 3

Refusals = Mapping[int, Sequence[int]]
"""For each refused node, the devices that refuse it and would get it otherwise."""


def choose_opset(problem: Problem, context: Context) -> Problem:
    """Change the opset if preferred devices then take more nodes, and the plan has no more subgraphs."""
    if (
        not problem.options.rewrite
        or not isinstance(problem.model, ModelWithOpset)
        or not problem.model.opset
    ):
        return problem
    current, asked = problem.model.opset, problem
    if problem.presumed and current not in _USUAL:
        asked = ask_devices(replace(problem, presumed=None), context)
    for opset in _candidates(asked, context)[:_MOST_TRIALS]:
        if (log := _way_to(asked, opset)) is None:
            continue
        progress.report(f"Trying opset {opset}")
        trial = ask_devices(applied(asked, log), context)
        if not (note := _gain(asked, trial)):
            continue
        if _subgraphs(trial) > _subgraphs(asked):  # The rules may yet close the gaps.
            trial = rewrite_refusals(trial, context)
            if _subgraphs(trial) > _subgraphs(rewrite_refusals(asked, context)):
                continue
        noted = tuple(replace(each, note=note) if each.opset else each for each in trial.rewrites)
        return replace(trial, rewrites=noted).with_note(note)
    return problem


def _passed_over(problem: Problem) -> Mapping[int, tuple[Sequence[int], int | None]]:
    """Return, for each node, the devices that come before the first that takes it, and that one, if any."""
    pins, found = pins_of(problem), {}
    for node in problem.graph.placed:
        order = pins[node].devices if node in pins else range(len(problem.targets))
        able = supporting_devices(problem.support.verdicts, [node])
        first = next((device for device in order if device in able), None)
        found[node] = order if first is None else order[: order.index(first)], first
    return found


def _refusals(problem: Problem) -> Refusals:
    verdicts = problem.support.verdicts
    if all(verdict.accepted for verdict in verdicts[0]) and not problem.options.pins:
        return {}

    def by_its_runtime(device: int, node: int) -> bool:
        too_open = is_too_open(problem.graph, node, problem.targets[device])
        return verdicts[device][node].cause is Cause.SUPPORT and not too_open

    return {
        node: refusing
        for node, (earlier, _) in _passed_over(problem).items()
        if (refusing := [device for device in earlier if by_its_runtime(device, node)])
    }


def _candidates(problem: Problem, context: Context) -> list[int]:
    """Return the opsets in which refused nodes are taken: first the one with the most, then the nearest."""
    model, refusals = cast(ModelWithOpset, problem.model), _refusals(problem)

    def taken_in(opset: int, since: int) -> list[int]:
        changed = {node: devices for node, devices in refusals.items() if model.versions(node, since, opset)}
        return _taken(problem, context, changed, opset)

    raising = model.opset < min(_SETTLED)
    lower = [stop for each in _SETTLED if (stop := max(each, _lowest(problem))) < model.opset]
    found: set[int] = set()
    for start, stop in pairwise([model.opset, *([min(_SETTLED)] if raising else lower)]):
        versions = [v for node in taken_in(stop, start) for v in model.versions(node, start, stop)]
        found.update(version if raising else version - 1 for version in versions)
    counts = {opset: len(taken_in(opset, model.opset)) for opset in sorted(found, reverse=not raising)}
    return sorted(filter(counts.get, counts), key=lambda opset: -counts[opset])


def _lowest(problem: Problem) -> int:
    """Return the lowest opset in which the ops still take the half precisions that were asked for."""
    precisions = {target.precision for target in problem.targets}
    if "bf16" in precisions:
        return 22
    return 19 if "fp16" in precisions and "DequantizeLinear" in problem.graph.ops else 0


def _taken(problem: Problem, context: Context, refusals: Refusals, opset: int) -> list[int]:
    """Ask about refused nodes alone, as they would be in another opset. Return those that are then taken."""
    model, names = cast(ModelWithOpset, problem.model), problem.graph.names
    if not refusals or not (sample := model.excerpt(list(refusals), opset)):
        return []
    taken, ids = set(), sample.graph.node_ids
    for device in sorted({device for devices in refusals.values() for device in devices}):
        query = context.oracle.query(sample, problem.targets[device])
        nodes = [node for node, devices in refusals.items() if device in devices and names[node] in ids]
        answers = query.ask([(ids[names[node]],) for node in nodes])
        taken |= {node for node, refusal in zip(nodes, answers, strict=True) if refusal is None}
    return sorted(taken)


def _way_to(problem: Problem, opset: int) -> list[Rewrite] | None:
    """Return the log that replaces the nodes which the opset lacks, by exact rules, and then changes it."""
    log: list[Rewrite] = []
    for _ in range(LONGEST_CHAIN):
        now = applied(problem, log) if log else problem
        if not (obstacles := cast(ModelWithOpset, now.model).obstacles(opset)):
            return [*log, Rewrite(WHOLE_MODEL, needed=True, opset=opset)]
        if pins_of(now).keys() & set(obstacles):
            return None
        for node in obstacles:
            if (offer := next(_exact_offers(now, node), None)) is None:
                return None
            log.append(replace(offer, for_devices=tuple(problem.devices), needed=True))
    return None


def _exact_offers(problem: Problem, node: int) -> Iterator[Rewrite]:
    if (
        node not in problem.graph.nested
        and problem.graph.names[node] not in problem.model.provenance.declined
    ):
        yield from (offer for offer in problem.model.offers(node) if not offer.bound)


def _gain(before: Problem, after: Problem) -> str | None:
    """Return the note on the change of opset, or None unless more nodes gain by it than lose."""
    ids, parts_of, now = after.graph.node_ids, after.model.provenance.parts_of, _passed_over(after)
    balance, ops, devices = 0, set(), set()
    for node, (earlier, device) in _passed_over(before).items():
        name = before.graph.names[node]
        parts = [now[ids[part]] for part in (name, *parts_of(name)) if ids.get(part) in now]
        later, taker = max(parts, key=lambda part: len(part[0]), default=(earlier, device))
        if taker is None and device is not None:
            return None
        if len(later) > len(earlier):
            balance -= 1
        elif len(later) < len(earlier) and taker is not None and name in ids:  # Else it is a rule's merit.
            balance += 1
            ops.add(before.graph.ops[node])
            devices.add(before.devices[taker])
    if balance <= 0:
        return None
    old, new = (cast(ModelWithOpset, problem.model).opset for problem in (before, after))
    return (
        f"The model was moved from opset {old} to {new}, in which {', '.join(sorted(devices))} can take "
        f"{count(balance, 'more node')} ({', '.join(sorted(ops))}). The change is exact"
    )


def _subgraphs(problem: Problem) -> float:
    try:
        return len(arrange(problem, refine=False)[1].subgraphs)
    except (PinError, UnsupportedError, MemoryBudgetError):
        return math.inf
