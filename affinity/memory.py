"""Places nodes within memory budgets. Each device takes a stretch of the graph, and passes the rest on."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .units import OUTSIDE, Units

SLACKS = (0.25, 0.1, 0.03)
"""The shares of a budget that may stay empty for the sake of a smaller cut. They are tried in turn."""
ABOUT_AS_SMALL = 1.1
MOST_ORDERS = 24

_UNPLACED = -1


@dataclass(frozen=True)
class Budget:
    """The bytes that a device may use, or None for no limit. `half` stores float32 weights in 16 bits."""

    nbytes: int | None = None
    half: bool = False


class Footprint:
    """Computes the memory that a set of units needs on one device. Each answer costs O(E), in numpy.

    The need is the set's weights, each counted once, plus the peak, over its units in order, of the live
    values that it reads or writes. An input is live from the start and an output until the end. A larger
    set never needs less. The methods take the set as `chosen`, a boolean mask over the units.
    """

    def __init__(self, units: Units) -> None:
        self.count = len(units)
        activations, weights = units.activations, units.weights
        self._weight_bytes = np.array([w.nbytes for w in weights], np.int64)
        self._half_bytes = np.array([w.nbytes // (2 if w.float32 else 1) for w in weights], np.int64)
        self._weight_uses = _pairs([w.readers for w in weights])
        self._activation_bytes = np.array([f.nbytes for f in activations], np.int64)
        self._activation_uses = _pairs(
            [f.readers if f.writer == OUTSIDE else (f.writer, *f.readers) for f in activations]
        )
        self._writer = np.array([f.writer for f in activations], np.int64)
        self._last_use = np.array([max((f.writer, *f.readers)) for f in activations], np.int64)
        self._dies = np.where([f.returned for f in activations], self.count - 1, self._last_use)

    def weights(self, chosen: np.ndarray, half: bool = False) -> int:
        """Return the bytes of the weights that the chosen units read."""
        sizes = self._half_bytes if half else self._weight_bytes
        return int(sizes[_used(self._weight_uses, chosen, len(sizes))].sum())

    def peak(self, chosen: np.ndarray) -> int:
        used = _used(self._activation_uses, chosen, len(self._activation_bytes))
        live = self._spans(np.maximum(self._writer[used], 0), self._dies[used], self._activation_bytes[used])
        return int(live[chosen].max(initial=0))

    def need(self, chosen: np.ndarray, half: bool = False) -> int:
        return self.weights(chosen, half) + self.peak(chosen)

    def fits(self, chosen: np.ndarray, budget: Budget) -> bool:
        return budget.nbytes is None or self.need(chosen, budget.half) <= budget.nbytes

    def alone(self, half: bool = False) -> np.ndarray:
        """Return the bytes that each unit would need on a device of its own."""
        sizes = self._half_bytes if half else self._weight_bytes
        total = np.zeros(self.count, np.int64)
        for (item, unit), nbytes in (
            (self._weight_uses, sizes),
            (self._activation_uses, self._activation_bytes),
        ):
            np.add.at(total, unit, nbytes[item])
        return total

    def crossing(self) -> np.ndarray:
        """Return, for each unit, the bytes that would cross a cut just before it."""
        inner = self._writer != OUTSIDE
        return self._spans(self._writer[inner] + 1, self._last_use[inner], self._activation_bytes[inner])

    def _spans(self, first: np.ndarray, last: np.ndarray, nbytes: np.ndarray) -> np.ndarray:
        change = np.zeros(self.count + 1, np.int64)
        np.add.at(change, first, nbytes)
        np.subtract.at(change, last + 1, nbytes)
        return change.cumsum()[:-1]


def _pairs(users: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    items = np.repeat(np.arange(len(users)), [len(units) for units in users])
    return items, np.fromiter(itertools.chain.from_iterable(users), np.int64)


def _used(uses: tuple[np.ndarray, np.ndarray], chosen: np.ndarray, count: int) -> np.ndarray:
    used = np.zeros(count, bool)
    used[uses[0][chosen[uses[1]]]] = True
    return used


def within(footprint: Footprint, labels: np.ndarray, budgets: Sequence[Budget]) -> bool:
    """Tell whether the units that `labels` give to each device fit its budget."""
    return all(footprint.fits(labels == device, budget) for device, budget in enumerate(budgets))


def fill(
    footprint: Footprint, choices: Sequence[Sequence[int]], budgets: Sequence[Budget]
) -> np.ndarray | None:
    """Return a device for each unit, within the budgets, or None if no such placement was found.

    `choices` lists the devices that may take each unit, the preferred first; devices are numbered by
    priority. Each device in turn takes the longest stretch that fits of the units that prefer it, and
    gives a little back to end at a small cut. If the rest then finds no room, the devices are filled in
    other orders, and last of all packed without regard to stretches. With up to four devices that take
    every unit, a placement is found whenever one exists with one stretch for each. O(D E log V) a try.
    """
    rank = np.full((footprint.count, len(budgets)), np.inf)
    for unit, devices in enumerate(choices):
        for place, device in enumerate(devices):
            rank[unit, device] = place
    for device, budget in enumerate(budgets):
        if budget.nbytes is not None:
            rank[footprint.alone(budget.half) > budget.nbytes, device] = np.inf
    if np.isinf(rank).all(axis=1).any() or _too_heavy(footprint, budgets):
        return None

    orders = list(itertools.islice(itertools.permutations(range(len(budgets))), MOST_ORDERS))
    for ranks in (rank, np.where(np.isinf(rank), np.inf, 0)):
        for order in orders:
            fullest = _stretches(footprint, ranks, budgets, order, 0)
            if fullest is None:
                continue
            for slack in SLACKS:
                labels = _stretches(footprint, ranks, budgets, order, slack)
                if labels is not None and np.isin(labels, fullest).all():
                    return labels
            return fullest
    return _pack(footprint, rank, budgets)


def _too_heavy(footprint: Footprint, budgets: Sequence[Budget]) -> bool:
    room = sum(np.inf if budget.nbytes is None else budget.nbytes for budget in budgets)
    return footprint.weights(np.ones(footprint.count, bool), any(budget.half for budget in budgets)) > room


def _stretches(
    footprint: Footprint, rank: np.ndarray, budgets: Sequence[Budget], order: Sequence[int], slack: float
) -> np.ndarray | None:
    labels = np.full(footprint.count, _UNPLACED)
    for turn, device in enumerate(order):
        later = rank[:, list(order[turn + 1 :])].min(axis=1, initial=np.inf)
        wanted = (labels == _UNPLACED) & np.isfinite(rank[:, device]) & (rank[:, device] <= later)
        bound = wanted & np.isinf(later)
        taken = _take(footprint, bound, np.flatnonzero(wanted & ~bound), budgets[device], slack)
        if taken is None:
            return None
        labels[taken] = device
    return labels


def _take(
    footprint: Footprint, bound: np.ndarray, free: np.ndarray, budget: Budget, slack: float
) -> np.ndarray | None:
    """Choose the `bound` units, which no other device can take, and as many of the first `free` as suit."""

    def first(length: int) -> np.ndarray:
        chosen = bound.copy()
        chosen[free[:length]] = True
        return chosen

    def need(length: int) -> int:
        return footprint.need(first(length), budget.half)

    if budget.nbytes is None or need(len(free)) <= budget.nbytes:
        return first(len(free))
    longest = bisect_left(range(len(free)), budget.nbytes + 1, key=need) - 1
    if longest < 0:
        return None
    if not slack or not longest:
        return first(longest)
    shortest = bisect_left(range(longest), need(longest) - slack * budget.nbytes, lo=1, key=need)
    cuts = footprint.crossing()[free[shortest : longest + 1]]
    return first(shortest + int(np.flatnonzero(cuts <= ABOUT_AS_SMALL * cuts.min())[-1]))


def _pack(footprint: Footprint, rank: np.ndarray, budgets: Sequence[Budget]) -> np.ndarray | None:
    """Place units by first fit: those with no choice, then the largest. Runs that fit go in at once."""
    labels = np.full(footprint.count, _UNPLACED)
    queue = np.lexsort((-footprint.alone(), np.isfinite(rank).sum(axis=1) > 1))
    options = np.argsort(rank, axis=1, kind="stable")
    tried = np.zeros(footprint.count, np.int64)
    start, run = 0, 1
    while start < len(queue):
        batch = queue[start : start + run]
        labels[batch] = options[batch, tried[batch]]
        if within(footprint, labels, budgets):
            start, run = start + len(batch), 2 * run
            continue
        labels[batch] = _UNPLACED
        if len(batch) == 1:
            tried[batch] += 1
            if tried[batch[0]] == np.isfinite(rank[batch[0]]).sum():
                return None
        run = 1
    return labels
