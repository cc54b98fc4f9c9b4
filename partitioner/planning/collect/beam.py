"""Searches, within a bound, for a short order of three or more devices.

The shortest is NP-hard to find: it is Kennedy and McKinley's typed fusion.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from .bound import Runs
from .dag import Dag

_WIDTHS = (1, 4, 16, 64, 256)
_BASE_WORK = 1_000_000
_WORK_PER_NODE = 20
"""The search stops once it has touched this many nodes. Work is counted, not timed, so plans repeat."""

_Order = tuple[int, "_Order"] | None
"""An order is its last device and the order before it, so states share their beginnings."""


class _State(NamedTuple):
    """A state is what is left after some waves. Its ready nodes determine all the rest."""

    ready: tuple[int, ...]
    waiting: dict[int, int]
    """For the nodes that have some of their predecessors done, how many are not."""
    done: int
    summed: int
    """The most runs that each traced device has ahead on one path, added up."""
    order: _Order


def shorter_order(dag: Dag, runs: Runs, waves: int) -> list[int] | None:
    """Return an order of fewer than `waves` devices that runs every node, if a beam finds one, in O(V)."""
    search = _Search(dag, runs)
    bound = runs.bound
    best = None
    for width in _WIDTHS:
        if waves == bound or search.work_left <= 0:
            break
        order, exhaustive = search.run(width, waves)
        if order:
            best, waves = order, len(order)
        if exhaustive:
            break
    return best


class _Search:
    def __init__(self, dag: Dag, runs: Runs) -> None:
        self.dag = dag
        self.runs = runs
        self.work_left = _BASE_WORK + _WORK_PER_NODE * len(dag)

    def run(self, width: int, to_beat: int) -> tuple[list[int] | None, bool]:
        """Return the first complete order of fewer than `to_beat` waves, and whether all states were kept."""
        sources = tuple(node for node, before in enumerate(self.dag.predecessors) if not before)
        beam = [_State(sources, {}, 0, sum(map(max, self.runs.of_device.values())), None)]
        exhaustive = True
        for waves in range(1, to_beat):
            reached: dict[tuple[int, ...], _State] = {}
            for state in beam:
                for device, ready, waiting, taken in self._waves(state):
                    if not ready:
                        return _unwound((device, state.order)), exhaustive
                    if self.work_left <= 0:
                        return None, False
                    if ready not in reached:
                        summed = state.summed - self._runs_ended(device, state.ready, ready)
                        order = device, state.order
                        reached[ready] = _State(ready, waiting, state.done + taken, summed, order)
            outlooks = ((self._outlook(state), state) for state in reached.values())
            hopeful = [pair for pair in outlooks if waves + pair[0][0] < to_beat]
            hopeful.sort(key=itemgetter(0))
            exhaustive &= len(hopeful) <= width
            if not (beam := [state for _, state in hopeful[:width]]):
                break
        return None, exhaustive

    def _waves(self, state: _State) -> Iterator[tuple[int, tuple[int, ...], dict[int, int], int]]:
        """Yield each device that can go next, `ready` and `waiting` after it, and how many nodes it ran."""
        labels, predecessors, successors = self.dag.labels, self.dag.predecessors, self.dag.successors
        own: dict[int, list[int]] = {}
        for node in state.ready:
            own.setdefault(labels[node], []).append(node)
        least_work = len(state.ready) + len(state.waiting) // 8 + 10
        for device, taken in sorted(own.items()):
            ready = [node for node in state.ready if labels[node] != device]
            waiting, work = state.waiting.copy(), least_work
            for node in taken:
                work += len(successors[node])
                for other in successors[node]:
                    if left := waiting.pop(other, len(predecessors[other])) - 1:
                        waiting[other] = left
                    else:
                        (taken if labels[other] == device else ready).append(other)
            self.work_left -= work
            ready.sort()
            yield device, tuple(ready), waiting, len(taken)

    def _runs_ended(self, device: int, before: tuple[int, ...], after: tuple[int, ...]) -> int:
        """Return what a wave takes off `summed`. It ends no run of another device."""
        if (runs := self.runs.of_device.get(device)) is None:
            return 0
        return max(map(runs.__getitem__, before)) - max(map(runs.__getitem__, after))

    def _outlook(self, state: _State) -> tuple[int, int, int]:
        """Rank a state, the lowest best. The first number is a lower bound on the waves still needed."""
        longest = max(map(self.runs.of_all.__getitem__, state.ready))
        return max(longest, state.summed), longest + state.summed, -state.done


def _unwound(order: _Order) -> list[int]:
    devices = []
    while order:
        device, order = order
        devices.append(device)
    return devices[::-1]
