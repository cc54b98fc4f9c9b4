"""Turning a failed compile into what planning lacked: a verdict on the guilty node, or a smaller budget."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from affinity import Verdict
from runtime import Backend, Refusal

from .. import progress
from ..errors import CompileError, PartitionerWarning
from ..plan import Subgraph
from ..text import count, size
from .budgets import budget_of, room_of
from .cutting import Cutter
from .problem import Problem
from .solve import place

_SHRINK = 0.75


def after_failure(
    problem: Problem, cutter: Cutter, subgraph: Subgraph, refusal: Refusal, backend: Backend
) -> Problem:
    """`problem`, amended so that the failure is not met again. Raises `CompileError` if it is strict."""
    graph, device = cutter.graph, subgraph.device
    if refusal.out_of_memory:
        return _with_less_memory(problem, device, refusal)
    guilty = _guilty(cutter, subgraph, refusal, backend)
    nodes, reason = guilty[0]
    subject = f"node {graph.describe(nodes[0])}" + (f" and {len(guilty) - 1:,} more" if guilty[1:] else "")
    message = f"{device} claimed {subject}, and failed to compile it: {reason.rstrip('.')}."
    if problem.options.strict:
        raise CompileError(
            f"{message}\nPin it to another device, or drop strict so that it falls back."
        ) from refusal
    column = problem.verdicts[device]
    if cutter.source.format == "onnx" and (
        halved := [n for nodes, _ in guilty for n in nodes if column[n].half]
    ):
        _warn(f"{message} It is tried in float32.")
        kept = Verdict(
            True, f"it stays float32, since it failed to compile in half: {reason}", "compile failure"
        )
        return problem.with_verdict(device, halved, kept)
    for nodes, reason in guilty:
        problem = problem.with_verdict(device, nodes, Verdict(False, reason, "compile failure"))
    for nodes, _ in guilty:
        if not any(all(column[node].accepted for node in nodes) for column in problem.columns):
            advice = (
                "Add ORT:CPU to the devices." if cutter.source.format == "onnx" else "Pass the ONNX file."
            )
            raise CompileError(f"{message}\nNo other listed device can run it. {advice}") from refusal
    _warn(f"{message} It moves to the next device.")
    return problem


def _guilty(
    cutter: Cutter, subgraph: Subgraph, refusal: Refusal, backend: Backend
) -> list[tuple[Sequence[int], str]]:
    """Nodes or must-groups, each with the runtime's words. Unless it names them, O(log n) compiles."""
    graph, device, units = cutter.graph, subgraph.device, cutter.units(subgraph)

    def failure(part: Sequence[Sequence[int]]) -> Refusal | None:
        progress.report(f"Finding the node that {device} cannot compile, among {count(len(part), 'node')}")
        try:
            backend.compile(
                cutter.part(device, sorted(n for unit in part for n in unit)), cutter.tuning(subgraph)
            )
        except Refusal as found:
            return found
        return None

    named = {graph.node_ids.get(name): refusal.reasons.get(name, str(refusal)) for name in refusal.nodes}
    guilty: list[tuple[Sequence[int], str]] = [(u, named[n]) for u in units for n in u if n in named]
    if not guilty:
        last = bisect_left(range(len(units) - 1), True, key=lambda at: failure(units[: at + 1]) is not None)
        guilty = [(units[last], str(refusal))]
    # Its look-alikes would each cost another round.
    first, signature = guilty[0][0], cutter.source.signature
    if len(guilty) == 1 == len(first):
        alike = [u for u in units if len(u) == 1 and u != first and signature(u[0]) == signature(first[0])]
        if alike and failure([first]):
            guilty += [(unit, str(found)) for unit in alike if (found := failure([unit]))]
    return guilty


def _with_less_memory(problem: Problem, device: str, refusal: Refusal) -> Problem:
    room, number = room_of(problem, place(problem)), problem.targets.index(problem.target(device))
    used = room.footprint.need(np.equal(room.labels, number), room.budgets[number].half)
    message = f"{device} ran out of memory while compiling {size(used)}: {str(refusal).rstrip('.')}."
    if problem.options.strict or budget_of(problem, device) == 0:
        raise CompileError(f"{message}\nGive it a smaller budget, with memory= or --memory.") from refusal
    budget = int(used * _SHRINK)
    note = f"{message} It was planned again with a budget of {size(budget)}"
    _warn(f"{note}.")
    return replace(problem, budgets={**problem.budgets, device: budget}).with_note(note)


def _warn(message: str) -> None:
    warnings.warn(message, PartitionerWarning, stacklevel=7)
