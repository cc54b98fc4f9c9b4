"""Bounds the subgraphs from below: nodes of one path that another device parts cannot share one."""

from collections import Counter
from dataclasses import dataclass

from .dag import Dag

_DEVICES_TRACED = 12
"""Each costs one sweep. Any further device counts as one subgraph, which is still a bound."""


@dataclass(frozen=True, eq=False)
class Runs:
    """For each node, the most runs (neighbours on one device) on a path that starts there."""

    of_all: list[int]
    of_device: dict[int, list[int]]
    """The same for each of the busiest devices, where only the runs of that device count."""
    untraced: int

    @property
    def bound(self) -> int:
        return max(max(self.of_all), sum(map(max, self.of_device.values())) + self.untraced)


def count_runs(dag: Dag) -> Runs:
    """Count the runs ahead of each node, in O(V + E) for each device."""
    devices = [device for device, _ in Counter(dag.labels).most_common()]
    traced = devices[:_DEVICES_TRACED]
    of_device = {device: _runs(dag, device) for device in traced}
    return Runs(_runs(dag, None), of_device, len(devices) - len(traced))


def _runs(dag: Dag, device: int | None) -> list[int]:
    labels, successors = dag.labels, dag.successors
    runs = [0] * len(dag)
    for node in range(len(dag) - 1, -1, -1):
        label = labels[node]
        most = counts = 1 if device is None or label == device else 0
        for other in successors[node]:
            found = runs[other] if labels[other] == label else runs[other] + counts
            if found > most:
                most = found
        runs[node] = most
    return runs
