"""Placement under an accuracy bound: measure, blame, keep in float32 or move, and measure again."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from affinity import Verdict

from .. import progress
from ..checking.judge import Judge, Unit, units_in_run_order
from ..costs.work import operations
from ..errors import AccuracyError
from ..plan import Plan
from ..planning.ask import AS_A_GELU
from ..planning.problem import HOST, Problem
from ..planning.solve import place, solve
from ..text import count
from .blame import blame

_ROUNDS = 8
"""After so many, every suspect is moved at once."""
_MARGIN = 0.8
"""The search aims this far below the bound, since other inputs give other errors."""
_SUBGRAPH_PRICE = 0.005
"""Adding subgraphs counts as moving this share of the work."""


def within_tolerance(problem: Problem, samples: Sequence[Mapping[str, Any]]) -> Problem:
    """`problem` with the verdicts that bring its plan within the bound on `samples`.

    Raises `AccuracyError`.
    """
    bound = problem.options.tolerance or 0.0
    plan = solve(problem)
    judge = Judge(plan, samples, bound)
    measured: list[float] = []
    moves: list[dict[str, Any]] = []
    for round_ in itertools.count():
        progress.report("Measuring the error")
        built = judge.build(plan)
        plan, errors = built.plan, judge.errors(built)
        measured.append(max(errors))
        if measured[-1] <= bound:
            break
        if (unfused := _without_gelus(plan, measured[-1], moves)) is not plan.problem:
            plan = solve(unfused)
            continue
        steps = _suspects(plan)
        units = [unit for step in steps for unit in step]
        if not units:
            raise _unmet(plan.problem, min(measured))
        blamed = [(units, measured[-1])]
        if round_ < _ROUNDS:
            blamed = _search(
                judge,
                plan,
                steps,
                samples[errors.index(measured[-1])],
                measured[-1],
                bound * _MARGIN ** (1 + round_),
            )
        problem = plan.problem
        for guilty, error in blamed:
            problem = _demoted(problem, plan, guilty, error, moves)
        plan = solve(problem)
    found = {
        "tolerance": bound,
        "error": measured[-1],
        "before": measured[0],
        "samples": len(samples),
        "moves": moves,
    }
    note = (
        f"The error on {count(len(samples), 'sample')} is {measured[-1]:.2g}, "
        f"within the tolerance of {bound:g}"
    )
    if moves:
        note += (
            f". It was {measured[0]:.2g} before "
            f"{count(sum(len(m['nodes']) for m in moves), 'node')} moved or stayed float32"
        )
    return plan.problem.with_measured("accuracy", found).with_note(note)


def _without_gelus(plan: Plan, error: float, moves: list[dict[str, Any]]) -> Problem:
    """Fused GELUs go first, and together: each is a little off, and a search would blame whole stretches."""
    problem, names = plan.problem, plan.problem.source.graph.names
    reason = f"it is taken only in a fused GELU, and with those the error was {error:.2g}"
    for device, column in plan.problem.verdicts.items():
        fused = [node for node, verdict in enumerate(column) if verdict == AS_A_GELU]
        if moved := [names[n] for n in fused if plan.placements[names[n]].decision.device == device]:
            problem = problem.with_verdict(device, fused, Verdict(False, reason, "accuracy"))
            moves.append({"nodes": moved, "device": device, "action": "moved", "reason": reason})
    return problem


def _suspects(plan: Plan) -> list[list[Unit]]:
    """Step by step, the units that have a more exact place to go to."""
    problem, names = plan.problem, plan.problem.source.graph.names
    pinned, columns = place(problem).pinned, problem.verdicts

    def can_improve(unit: Unit) -> bool:
        home = plan.placements[names[unit[0]]].decision.device
        if home != HOST and any(columns[home][node].half for node in unit):
            return True
        if unit[0] in pinned or (home != HOST and _is_reference(problem, home)):
            return False
        return _taken_elsewhere(problem, unit, home)

    return [[unit for unit in step if can_improve(unit)] for step in units_in_run_order(plan)]


def _taken_elsewhere(problem: Problem, unit: Unit, home: str) -> bool:
    others = (column for name, column in problem.verdicts.items() if name != home)
    return any(all(column[node].accepted for node in unit) for column in others)


def _is_reference(problem: Problem, device: str) -> bool:
    return problem.target(device).backend_name == "ORT:CPU" and device == problem.targets[-1].name


def _search(
    judge: Judge,
    plan: Plan,
    steps: Sequence[Sequence[Unit]],
    sample: Mapping[str, Any],
    error: float,
    goal: float,
) -> list[tuple[list[Unit], float]]:
    graph, units = plan.problem.source.graph, [unit for step in steps for unit in step]
    work = [sum(operations(graph, node) for node in unit) for unit in units]
    floor = sum(work) / len(work) / 20  # No node is free to move.
    work = [amount + floor for amount in work]
    borders, tests = {0, *itertools.accumulate(map(len, steps))}, itertools.count(1)

    def price(start: int, end: int) -> float:
        return 0.0 if start in borders or end in borders else _SUBGRAPH_PRICE * sum(work)

    def effect(start: int, end: int) -> float:
        progress.report(
            f"Looking for the cause of an error of {error:.2g}: test {next(tests)}, "
            f"of {count(end - start, 'node')}"
        )
        return judge.effect(plan, units[start:end], sample)

    return [(units[s.start : s.end], s.error) for s in blame(work, price, effect, error, goal)]


def _demoted(
    problem: Problem, plan: Plan, units: Sequence[Unit], error: float, moves: list[dict[str, Any]]
) -> Problem:
    """A half node stays on its device in float32 if that can compute so. Any other leaves its device."""
    names, pinned = problem.source.graph.names, place(plan.problem).pinned
    nodes = [node for unit in units for node in unit]
    cause = (
        f"{'it causes' if len(nodes) == 1 else f'it is one of {len(nodes):,} nodes that cause'} an "
        f"error of {error:.2g}"
    )
    changes: dict[tuple[str, bool], list[int]] = {}
    for unit in units:
        home = plan.placements[names[unit[0]]].decision.device
        if home == HOST:  # It runs whole again, and is judged anew where it lands.
            problem = replace(problem, bodies={n: held for n, held in problem.bodies.items() if n != unit[0]})
            continue
        half = any(problem.verdicts[home][node].half for node in unit)
        elsewhere = _taken_elsewhere(problem, unit, home)
        exact = problem.target(home).traits.float32_as == "float32"
        changes.setdefault((home, half and (exact or unit[0] in pinned or not elsewhere)), []).extend(unit)
    for (device, stays), changed in changes.items():
        reason = f"in half, {cause}, so it stays float32" if stays else cause
        problem = problem.with_verdict(device, changed, Verdict(stays, reason, "accuracy"))
        action = "kept in float32" if stays else "moved"
        moves.append(
            {"nodes": [names[node] for node in changed], "device": device, "action": action, "reason": cause}
        )
    return problem


def _unmet(problem: Problem, best: float) -> AccuracyError:
    error = AccuracyError(
        f"No plan meets the tolerance of {problem.options.tolerance:g}: the best came to {best:.2g} on "
        "the samples, "
        "and no node is left to move. Add an exact device such as ORT:CPU, drop pins, or raise the tolerance."
    )
    error.problem = problem  # type: ignore[attr-defined]
    return error
