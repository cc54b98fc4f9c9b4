"""The strategy `fewest` picks a device, takes its ready nodes until none is left, and switches.

Taking all that is ready is never worse, so only the order of the devices matters.
"""

import heapq
from bisect import bisect_left
from collections.abc import Sequence

from .beam import shorter_order
from .bound import count_runs
from .dag import Dag


def lower_bound(dag: Dag) -> int:
    """Return a count of subgraphs that no partition beats, in O(V + E). It is exact for two devices."""
    if len(set(dag.labels)) > 2:
        return count_runs(dag).bound
    return max(_two_device_waves(dag), default=-1) + 1


def fewest_waves(dag: Dag) -> tuple[list[int], int]:
    """Return each node's earliest wave and `lower_bound`, in near linear time. Two devices are exact."""
    if len(set(dag.labels)) <= 2:
        wave_of = _two_device_waves(dag)
        return wave_of, max(wave_of, default=-1) + 1
    runs = count_runs(dag)
    wave_of = _longest_path_first(dag, runs.of_all)
    if order := shorter_order(dag, runs, max(wave_of) + 1):
        wave_of = _waves_in_order(dag, order)
    return wave_of, runs.bound


def _two_device_waves(dag: Dag) -> list[int]:
    """Two devices take turns, so there are two orders, and one if only one device can start."""
    starters = {label for label, before in zip(dag.labels, dag.predecessors, strict=True) if not before}
    return min((_taking_turns(dag, first) for first in sorted(starters)), key=max, default=[])


def _taking_turns(dag: Dag, first: int) -> list[int]:
    wave_of: list[int] = []
    for label, before in zip(dag.labels, dag.predecessors, strict=True):
        wave = 0
        for other in before:
            if wave_of[other] > wave:
                wave = wave_of[other]
        wave_of.append(wave if (label != first) == wave & 1 else wave + 1)
    return wave_of


def _longest_path_first(dag: Dag, runs: Sequence[int]) -> list[int]:
    """Always pick the device of the ready node that has the most runs ahead of it."""
    labels, successors = dag.labels, dag.successors
    waiting = [len(before) for before in dag.predecessors]
    ready: dict[int, list[int]] = {}
    urgent: list[tuple[int, int, int]] = []

    def offer(node: int) -> None:
        ready.setdefault(labels[node], []).append(node)
        heapq.heappush(urgent, (-runs[node], labels[node], node))

    for node, left in enumerate(waiting):
        if not left:
            offer(node)
    wave_of = [-1] * len(dag)
    waves = 0
    while urgent:
        _, device, node = heapq.heappop(urgent)
        if wave_of[node] >= 0:
            continue
        taken = ready.pop(device)
        for node in taken:
            wave_of[node] = waves
            for other in successors[node]:
                waiting[other] -= 1
                if waiting[other]:
                    continue
                if labels[other] == device:
                    taken.append(other)
                else:
                    offer(other)
        waves += 1
    return wave_of


def _waves_in_order(dag: Dag, order: Sequence[int]) -> list[int]:
    turns = turns_of(order)
    wave_of: list[int] = []
    for label, before in zip(dag.labels, dag.predecessors, strict=True):
        earliest = max([wave_of[other] for other in before], default=0)
        wave_of.append(turns[label][bisect_left(turns[label], earliest)])
    return wave_of


def turns_of(order: Sequence[int]) -> dict[int, list[int]]:
    """Return, for each device, the waves that it has in an order of devices."""
    turns: dict[int, list[int]] = {}
    for wave, device in enumerate(order):
        turns.setdefault(device, []).append(wave)
    return turns
