"""A bounded search for a short order of three or more devices.

The shortest is NP-hard to find: it is Kennedy and McKinley's typed fusion.
"""

from __future__ import annotations

from dataclasses import dataclass

from .bound import Runs
from .dag import Dag

_WIDTHS = (1, 4, 16, 64, 256)
_BASE_WORK = 1_000_000
_WORK_PER_NODE = 20
"""The search stops once it has touched this many nodes. Work is counted, not timed, so plans repeat."""

_Order = tuple[int, "_Order"] | None
"""The last device, and the order before it. States share their beginnings."""


@dataclass(frozen=True, slots=True)
class _State:
    """What is left after some waves. The ready nodes determine all the rest."""

    ready: tuple[int, ...]
    waiting: dict[int, int]
    """For the nodes that have some of their predecessors done, how many are not."""
    done: int
    order: _Order


def shorter_order(dag: Dag, runs: Runs, waves: int) -> list[int] | None:
    """An order of fewer than `waves` devices that runs every node, if a widening beam finds one. O(V)."""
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
        """The first complete order of fewer than `to_beat` waves, and whether all states were kept."""
        sources = tuple(node for node, before in enumerate(self.dag.predecessors) if not before)
        beam = [_State(sources, {}, 0, None)]
        exhaustive = True
        for waves in range(1, to_beat):
            reached: dict[tuple[int, ...], _State] = {}
            for state in beam:
                for device in sorted({self.dag.labels[node] for node in state.ready}):
                    after = self._wave(state, device)
                    if not after.ready:
                        return _unwound(after.order), exhaustive
                    if self.work_left <= 0:
                        return None, False
                    reached.setdefault(after.ready, after)
            ranked = sorted(
                ((self._outlook(state), state) for state in reached.values()), key=lambda pair: pair[0]
            )
            hopeful = [state for (needed, *_), state in ranked if waves + needed < to_beat]
            exhaustive &= len(hopeful) <= width
            if not (beam := hopeful[:width]):
                break
        return None, exhaustive

    def _wave(self, state: _State, device: int) -> _State:
        labels, predecessors, successors = self.dag.labels, self.dag.predecessors, self.dag.successors
        taken = [node for node in state.ready if labels[node] == device]
        ready = [node for node in state.ready if labels[node] != device]
        waiting = state.waiting.copy()
        work = len(state.ready) + len(waiting) // 8 + 10
        for node in taken:
            work += len(successors[node])
            for other in successors[node]:
                if left := waiting.pop(other, len(predecessors[other])) - 1:
                    waiting[other] = left
                else:
                    (taken if labels[other] == device else ready).append(other)
        self.work_left -= work
        return _State(tuple(sorted(ready)), waiting, state.done + len(taken), (device, state.order))

    def _outlook(self, state: _State) -> tuple[int, int, int]:
        """Less is better. The first number is a lower bound on the waves still needed."""
        longest = max(map(self.runs.of_all.__getitem__, state.ready))
        summed = sum(max(map(runs.__getitem__, state.ready)) for runs in self.runs.of_device)
        return max(longest, summed), longest + summed, -state.done


def _unwound(order: _Order) -> list[int]:
    devices = []
    while order:
        device, order = order
        devices.append(device)
    return devices[::-1]
