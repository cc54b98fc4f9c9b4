"""Keeping an assignment within the devices' memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from affinity import Decision
from affinity.assign import Assignment, takers
from affinity.memory import Budget, Footprint, fill, within
from affinity.units import Units, units_of

from ..errors import MemoryBudgetError
from ..text import size
from .problem import HOST, Problem


@dataclass(frozen=True)
class Room:
    """An assignment as units that move whole. Devices are numbered by priority, and the host comes last."""

    units: Units
    footprint: Footprint
    budgets: list[Budget]
    labels: np.ndarray
    choices: list[list[int]]
    """For each unit its device, then the others that may take it."""


def budget_of(problem: Problem, device: str) -> int | None:
    return problem.budgets.get(device, problem.target(device).memory)


def room_of(problem: Problem, assignment: Assignment) -> Room:
    units, columns = units_of(problem.source.graph, problem.must_groups), problem.columns
    numbers = {name: number for number, name in enumerate([*(t.name for t in problem.targets), HOST])}
    labels = [numbers[assignment.decisions[nodes[0]].device] for nodes in units.members]
    choices = [
        [label]
        if nodes[0] in assignment.pinned or nodes[0] in problem.bodies
        else [label, *(device for device in takers(columns, nodes) if device != label)]
        for label, nodes in zip(labels, units.members, strict=True)
    ]
    budgets = [Budget(budget_of(problem, t.name), t.precision is not None) for t in problem.targets]
    budgets += [Budget()] * bool(problem.bodies)
    return Room(units, Footprint(units), budgets, np.array(labels, np.int64), choices)


def fit(problem: Problem, assignment: Assignment) -> None:
    """Move, in place, what does not fit to later devices. Raises `MemoryBudgetError`."""
    room = room_of(problem, assignment)
    if not room.units or within(room.footprint, room.labels, room.budgets):
        return
    labels = fill(room.footprint, room.choices, room.budgets)
    if labels is None:
        raise _too_large(problem, room)
    for nodes, before, after in zip(room.units.members, room.labels, labels, strict=True):
        if before != after:
            full, budget = problem.targets[before].name, room.budgets[before].nbytes
            reason = f"{full} has no room for it{f' within {size(budget)}' if budget else ''}"
            assignment.decisions.update(
                dict.fromkeys(nodes, Decision(problem.targets[after].name, "memory", reason))
            )


def _too_large(problem: Problem, room: Room) -> MemoryBudgetError:
    everything, alone = np.ones(len(room.units), bool), room.footprint.alone()
    largest = problem.source.graph.describe(room.units.members[int(alone.argmax())][0])
    budgets = "".join(
        f"\n  {target.name}: {'no limit' if budget.nbytes is None else size(budget.nbytes)}"
        for target, budget in zip(problem.targets, room.budgets, strict=False)
    )
    return MemoryBudgetError(
        f"The model does not fit on the devices that support its nodes. It needs "
        f"{size(room.footprint.need(everything))}, of which {size(room.footprint.weights(everything))} are "
        f"weights. The largest node, {largest}, needs {size(int(alone.max()))}. The budgets are:{budgets}\n"
        "Add a device, raise a budget, drop a pin, or use precision= to halve the weights."
    )
