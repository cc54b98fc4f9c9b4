"""Finds the ranges of nodes that cause a model's error, by measuring the error of ever smaller ranges."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

_HUGE = 1e3
_DIFFUSE_PARTS = 16
"""An error that is spread evenly is followed down to this fraction of the work, and no further."""


@dataclass(frozen=True)
class Stretch:
    """The range of units from `start` up to `end`, and the error that they cause on their own."""

    start: int
    end: int
    error: float
    stands_out: bool = True
    """Whether its error is well above that of the other half of the range that it was split from."""
    whole: bool = False
    """Whether only the whole range shows the error, so that it is not split any further."""


def combined(stretches: Iterable[Stretch]) -> float:
    """Return the total error of some ranges, assuming that their errors add like independent noise."""
    return math.hypot(*(stretch.error for stretch in stretches))


def blame(
    work: Sequence[float],
    price: Callable[[int, int], float],
    effect: Callable[[int, int], float],
    error: float,
    goal: float,
) -> list[Stretch]:
    """Return ranges of little work to move, so that the estimated error of the rest is under `goal`.

    `effect(start, end)` measures the error of a range, and `price` is what moving it costs beside its work.
    Finding a single culprit takes 2 log n measurements. The result is never empty.
    """
    total = sum(work)
    stretches = [Stretch(0, len(work), min(error, _HUGE))]

    def cost(stretch: Stretch) -> float:
        return sum(work[stretch.start : stretch.end]) + price(stretch.start, stretch.end)

    for _ in range(8 * math.ceil(math.log2(len(work) + 1))):
        chosen = _cheapest(stretches, cost, goal)
        wide = [
            s
            for s in chosen
            if s.end - s.start > 1 and not s.whole and (s.stands_out or cost(s) > total / _DIFFUSE_PARTS)
        ]
        if not wide:
            break
        parent = max(wide, key=cost)
        stretches.remove(parent)
        stretches += _halves(parent, effect)
    return _cheapest(stretches, cost, goal)


def _cheapest(stretches: Sequence[Stretch], cost: Callable[[Stretch], float], goal: float) -> list[Stretch]:
    """Pick ranges greedily by error per cost, and then put back the costly ones that are not needed."""
    left = sorted(stretches, key=lambda stretch: stretch.error**2 / cost(stretch))
    chosen = [left.pop()]
    while left and combined(left) > goal:
        chosen.append(left.pop())
    for stretch in sorted(chosen, key=cost, reverse=True):
        if len(chosen) > 1 and combined([*left, stretch]) <= goal:
            chosen.remove(stretch)
            left.append(stretch)
    return chosen


def _halves(parent: Stretch, effect: Callable[[int, int], float]) -> list[Stretch]:
    start, middle, end = parent.start, (parent.start + parent.end) // 2, parent.end
    first, second = min(effect(start, middle), _HUGE), min(effect(middle, end), _HUGE)
    halves = [
        Stretch(start, middle, first, first > 2 * second),
        Stretch(middle, end, second, second > 2 * first),
    ]
    if combined(halves) >= parent.error / 4:
        return halves
    # The error needs both halves, as in a faulty fusion: find the shortest range that still shows it.
    least = parent.error / 4
    low = start + bisect_left(range(start + 1, middle), True, key=lambda at: effect(at, end) < least)
    high = middle + 1 + bisect_left(range(middle + 1, end), True, key=lambda at: effect(low, at) >= least)
    rest = [Stretch(start, low, first, False), Stretch(high, end, second, False)]
    return [Stretch(low, high, parent.error, whole=True), *(s for s in rest if s.start < s.end)]
