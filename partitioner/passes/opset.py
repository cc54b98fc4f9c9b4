"""Moves the model to another opset if a preferred device refuses nodes only for the version of their op.

The opset belongs to the whole model, so it changes only if every node keeps its exact meaning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from affinity import Cause
from affinity.assign import supporting_devices

from ..core.errors import MemoryBudgetError, PinError, UnsupportedError
from ..core.model import WHOLE_MODEL, ModelWithOpset, Rewrite
from ..core.problem import Problem
from ..planning.pins import pins_of
from ..planning.solve import arrange
from ..plumbing import progress
from ..plumbing.text import count, listing
from .ask import ask_devices
from .context import Context
from .rewrite import LONGEST_CHAIN, rewrite_refusals
from .rewrite_log import OPSET_NOTE, applied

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
        return trial.with_note(note)
    return problem


def _refusals(problem: Problem) -> Refusals:
    verdicts, pins, found = problem.support.verdicts, pins_of(problem), {}
    for node in problem.graph.placed:
        if node in pins or not verdicts[0][node].accepted:
            earlier = _wanted(problem, node, pins[node].devices if node in pins else None)
            found[node] = [at for at in earlier if verdicts[at][node].cause is Cause.SUPPORT]
    return {node: devices for node, devices in found.items() if devices}


def _wanted(problem: Problem, node: int, pinned: Sequence[int] | None = None) -> Sequence[int]:
    """Return the devices that come before the first one that takes a node."""
    able, order = supporting_devices(problem.support.verdicts, [node]), pinned or range(len(problem.targets))
    return order[: next((at for at, device in enumerate(order) if device in able), None)]


def _candidates(problem: Problem, context: Context) -> list[int]:
    """Return the opsets in which refused nodes are taken: first the one with the most, then the nearest."""
    model, refusals = cast(ModelWithOpset, problem.model), _refusals(problem)
    current, lowest, taken = model.opset, _lowest(problem), {}
    stops = [_SETTLED[-1]] if current < _SETTLED[-1] else [max(stop, lowest) for stop in _SETTLED]
    start = current
    for stop in (stop for stop in stops if stop < current or current < _SETTLED[-1]):
        changed = {node: devices for node, devices in refusals.items() if model.versions(node, start, stop)}
        if helped := _taken(problem, context, changed, stop):
            for opset in {v - (stop < current) for n in helped for v in model.versions(n, start, stop)}:
                nodes = {
                    node: devices
                    for node, devices in refusals.items()
                    if model.versions(node, current, opset)
                }
                taken[opset] = len(_taken(problem, context, nodes, opset))
        start = stop
    return sorted(filter(taken.get, taken), key=lambda opset: (-taken[opset], abs(opset - current)))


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
    ids, parts_of, balance = after.graph.node_ids, after.model.provenance.parts_of, 0
    ops, devices, nobody = dict[str, None](), dict[str, None](), len(before.targets)
    for node in before.graph.placed:
        name, old = before.graph.names[node], len(_wanted(before, node))
        parts = [ids[part] for part in (name, *parts_of(name)) if part in ids]
        new = max((len(_wanted(after, part)) for part in parts if not after.graph.copied[part]), default=old)
        if new == nobody > old:
            return None
        if name in ids or new > old:  # The rules would have helped a replaced node in either opset.
            balance += (new < old) - (new > old)
        if name in ids and new < old:
            ops[before.graph.ops[node]] = devices[before.devices[new]] = None
    if balance <= 0:
        return None
    old, new = (cast(ModelWithOpset, problem.model).opset for problem in (before, after))
    return (
        f"{OPSET_NOTE} {old} to {new}, in which {listing(list(devices))} can take "
        f"{count(balance, 'more node')} ({', '.join(sorted(ops))}). The change is exact"
    )


def _subgraphs(problem: Problem) -> float:
    try:
        return len(arrange(problem, refine=False)[1].subgraphs)
    except (PinError, UnsupportedError, MemoryBudgetError):
        return math.inf
