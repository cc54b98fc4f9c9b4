"""Places nodes for throughput. Each device is a stage, and the slowest stage is made as fast as possible."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .loads import Link, Loads
from .memory import Budget, Footprint, within
from .order import topological_order
from .units import OUTSIDE, Units

MOST_CUTS = 160
"""The number of places in one order at which a stage may end."""
MOST_ORDERS = 8
MOST_PERMUTED = 7
"""With more devices than this, stages follow the devices' priority."""
EFFORT = 20_000
"""Limits the work on extra orders, and the moves of each refinement. It bounds the time on any graph."""
WORTHWHILE = 0.99
"""Scattering nodes must bring the slowest stage down to this share, since cuts cost more than is counted."""


@dataclass(frozen=True)
class Pipeline:
    """A placement, with the seconds of each stage. No placement's slowest stage beats `lower_bound`."""

    labels: np.ndarray
    stages: list[float]
    lower_bound: float


def balance(
    units: Units,
    footprint: Footprint,
    seconds: np.ndarray,
    links: Sequence[Link],
    budgets: Sequence[Budget],
    start: np.ndarray,
    noise: float = 0.0,
) -> Pipeline:
    """Return the best pipeline found. It is never slower than `start`, which must be a valid placement.

    `seconds[unit, device]` is infinite where the device may not take the unit. Dynamic programming cuts
    each of a few topological orders into one stretch for each device, with the devices in any order;
    then single moves and swaps refine the results. The problem is NP-hard, hence the bound.
    `noise` is the share by which `seconds` may be off. Nodes are not scattered for a gain within it.
    """
    candidates = {start.tobytes(): start}
    for order in _orders(units):
        labels = _stretches(units, footprint, seconds, links, budgets, order)
        if labels is not None and within(footprint, labels, budgets):
            candidates.setdefault(labels.tobytes(), labels)
    found = sorted(
        (Loads(units, seconds, links, labels) for labels in candidates.values()), key=Loads.slowest
    )
    labels, stages = np.array(found[0].labels), list(found[0].stages)
    for loads in found[: max(1, EFFORT // (20 * len(units)))]:
        _refine(loads, footprint, budgets)
        if loads.slowest() < (WORTHWHILE - noise) * max(stages):
            labels = np.array(loads.labels)
            stages = Loads(units, seconds, links, labels).stages
    return Pipeline(labels, stages, min(lower_bound(seconds), max(stages)))


def lower_bound(seconds: np.ndarray, rounds: int = 200) -> float:
    """Return a time that the slowest stage of no placement can beat, whatever hand-overs cost.

    The slowest stage is at least any weighted mean of the stages, and a unit adds to that mean at least
    its cheapest weighted time. Any weights give a bound (they are the dual of the fractional problem);
    these are improved by multiplicative steps. The slowest unit is a bound too.
    """
    count = seconds.shape[1]
    best = float(seconds.min(axis=1).max())
    weights = np.full(count, 1 / count)
    for step in range(rounds):
        cheapest = (seconds * weights).argmin(axis=1)
        load = np.bincount(cheapest, seconds[np.arange(len(seconds)), cheapest], count)
        best = max(best, float(load @ weights))
        if not load.any():
            break
        weights *= np.exp(load / load.max() * 2 / (1 + step) ** 0.75)
        weights /= weights.sum()
    return best


def _orders(units: Units) -> Iterator[list[int]]:
    """Yield the graph's own order, the one that finishes branches last to first, then seeded random ones."""
    successors = units.successors()
    seen = [list(range(len(units)))]
    yield seen[0]
    chance = random.Random(0)
    for attempt in range(min(MOST_ORDERS - 1, EFFORT // len(units))):
        keys = [chance.random() if attempt else -unit for unit in seen[0]]
        if (order := topological_order(successors, keys)) not in seen:
            seen.append(order)
            yield order


def _stretches(
    units: Units,
    footprint: Footprint,
    seconds: np.ndarray,
    links: Sequence[Link],
    budgets: Sequence[Budget],
    order: Sequence[int],
) -> np.ndarray | None:
    """Cut one order into the best stages. A unit that its stage refuses goes to its fastest device."""
    along = np.array(order)
    position = np.argsort(along)
    allowed = np.isfinite(seconds)
    fastest, least = seconds.argmin(axis=1), seconds.min(axis=1)
    bound = allowed.sum(axis=1) == 1
    cuts = _cut_places(units, position, least[along])
    values, nbytes = _handovers(units, np.searchsorted(cuts, position, side="right") - 1, len(cuts))

    costs = []
    for device, (link, budget) in enumerate(zip(links, budgets, strict=True)):
        own = bound & allowed[:, device]
        detour = 2 * link.per_value + np.where(bound, 0, least)
        work = np.where(own, 0, np.where(allowed[:, device], seconds[:, device], detour))
        done = np.concatenate([[0], work[along].cumsum()])
        cost = done[cuts] - done[cuts][:, None] + link.per_value * values + link.per_byte * nbytes
        np.fill_diagonal(cost, 0)
        cost += seconds[own, device].sum()
        reach = _reach(footprint, budget, own, np.where(allowed[:, device], position, -1), cuts)
        for first, end in enumerate(reach):
            cost[first, :first] = cost[first, end + 1 :] = np.inf
        costs.append(cost)

    stages = _best_stages(costs)
    if stages is None:
        return None
    labels = fastest.copy()
    for device, first, end in stages:
        stretch = along[cuts[first] : cuts[end]]
        labels[stretch[allowed[stretch, device]]] = device
    return labels


def _reach(
    footprint: Footprint, budget: Budget, own: np.ndarray, position: np.ndarray, cuts: np.ndarray
) -> Iterator[int]:
    """Yield, for each cut, the last cut up to which a stretch fits the budget beside the `own` units."""
    end = len(cuts) - 1 if footprint.fits(position >= 0, budget) else 0
    for first, begin in enumerate(cuts):
        end = max(end, first)
        while end + 1 < len(cuts) and footprint.fits(
            own | ((begin <= position) & (position < cuts[end + 1])), budget
        ):
            end += 1
        yield end


def _cut_places(units: Units, position: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Return where a stage may end: anywhere, or at the smallest cut in each share of time and length."""
    count = len(position)
    if count <= MOST_CUTS:
        return np.arange(count + 1)
    change = np.zeros(count + 1)
    for activation in units.activations:
        if activation.writer != OUTSIDE and activation.readers:
            change[position[activation.writer] + 1] += activation.nbytes
            change[max(position[reader] for reader in activation.readers) + 1] -= activation.nbytes
    progress = 0.75 * (work.cumsum() - work) / (work.sum() or 1) + 0.25 * np.arange(count) / count
    share = (progress * MOST_CUTS).astype(np.int64)
    by_size = np.lexsort((change.cumsum()[:-1], share))
    smallest = by_size[np.unique(share[by_size], return_index=True)[1]]
    return np.unique([0, *smallest, count])


def _handovers(units: Units, block: np.ndarray, size: int) -> np.ndarray:
    """Count, for each stretch of blocks from i up to j, the values and the bytes that enter or leave it."""
    block_of = block.tolist()
    boxes = []  # (least i, greatest i, least j, greatest j, bytes)
    for activation in units.activations:
        written = -1 if activation.writer == OUTSIDE else block_of[activation.writer]
        visits = sorted({written, *(block_of[reader] for reader in activation.readers)})
        boxes += [(a + 1, b, b + 1, size - 1, activation.nbytes) for a, b in itertools.pairwise(visits)]
        if written >= 0:
            boxes.append(
                (0, written, written + 1, size - 1 if activation.returned else visits[-1], activation.nbytes)
            )
    top, bottom, left, right, nbytes = np.array(boxes, np.int64).reshape(-1, 5).T
    change = np.zeros((2, size + 1, size + 1), np.int64)
    for row, row_sign in ((top, 1), (bottom + 1, -1)):
        for column, sign in ((left, row_sign), (right + 1, -row_sign)):
            np.add.at(change[0], (row, column), sign)
            np.add.at(change[1], (row, column), sign * nbytes)
    return change.cumsum(axis=1).cumsum(axis=2)[:, :-1, :-1]


def _best_stages(costs: Sequence[np.ndarray]) -> list[tuple[int, int, int]] | None:
    """Return each stage's (device, first cut, last cut), given `costs[device][first, last]`. O(2^D D K^2)."""
    count, size = len(costs), len(costs[0])
    permuted = count <= MOST_PERMUTED
    slowest = {0: np.array([0] + [np.inf] * (size - 1))}
    choice = {}
    for used in range(1, 2**count) if permuted else (2 ** (n + 1) - 1 for n in range(count)):
        # On a tie the last stage goes to the device of least priority.
        lasts = [d for d in reversed(range(count)) if used >> d & 1 and used ^ 1 << d in slowest]
        table = np.concatenate([np.maximum(slowest[used ^ 1 << d][:, None], costs[d]) for d in lasts])
        slowest[used], choice[used] = table.min(axis=0), (lasts, table.argmin(axis=0))
    used, end = 2**count - 1, size - 1
    if np.isinf(slowest[used][end]):
        return None
    stages = []
    while used:
        lasts, rows = choice[used]
        which, first = divmod(int(rows[end]), size)
        stages.append((lasts[which], first, end))
        used, end = used ^ 1 << lasts[which], first
    return stages


def _refine(loads: Loads, footprint: Footprint, budgets: Sequence[Budget]) -> None:
    """Keep each move that makes the stages, slowest first, faster and stays within the budgets."""
    limited = any(budget.nbytes is not None for budget in budgets)
    trials = EFFORT
    improved = True
    while improved:
        improved = False
        for move in _moves(loads):
            before = sorted(loads.stages, reverse=True)
            undo = [(unit, loads.move(unit, device)) for unit, device in move]
            trials -= 1
            if _faster(sorted(loads.stages, reverse=True), before):
                trials -= len(loads.labels) // 100
                if not limited or within(footprint, np.array(loads.labels), budgets):
                    improved, undo = True, []
            for unit, device in reversed(undo):
                loads.move(unit, device)
            if trials <= 0:
                return


def _faster(stages: Sequence[float], before: Sequence[float]) -> bool:
    noise = 1e-9 * before[0]
    return next((new < old for new, old in zip(stages, before, strict=True) if abs(new - old) > noise), False)


def _moves(loads: Loads) -> Iterator[list[tuple[int, int]]]:
    """Yield moves to try: of units at a cut, alone or with a neighbour, then of any unit, then swaps."""
    labels, devices = loads.labels, range(len(loads.stages))
    everyone = range(len(labels))
    at_cuts = [unit for unit in everyone if any(labels[n] != labels[unit] for n in loads.neighbours(unit))]
    few = len(labels) ** 2 <= EFFORT
    for unit in dict.fromkeys([*at_cuts, *(everyone if few else ())]):
        for device in devices:
            for company in ([], *([other] for other in loads.neighbours(unit)[:4])):
                if all(labels[u] != device and loads.allows(u, device) for u in (unit, *company)):
                    yield [(u, device) for u in (unit, *company)]
    for a, b in itertools.combinations(everyone if few else at_cuts[:64], 2):
        if labels[a] != labels[b] and loads.allows(a, labels[b]) and loads.allows(b, labels[a]):
            yield [(a, labels[b]), (b, labels[a])]
