"""Estimates a placement's time from its nodes, the bytes moved, its subgraphs and the fusions it cuts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

HOST = -1
"""Stands for the caller in place of a node or a device. The caller gives the inputs and takes the outputs."""

Labels = Sequence[int]
"""A placement, given as the number of each node's device."""


@dataclass(frozen=True)
class DeviceCosts:
    """The seconds that a device takes to run each node, to move a byte and to launch a subgraph."""

    node_seconds: Sequence[float]
    byte_seconds: float = 0.0
    """The time to move one byte to or from the host. A move between two devices pays the times of both."""
    launch_seconds: float = 0.0
    stated: bool = False
    """A profile gives these times, and nothing was measured."""


class Value(NamedTuple):
    """A value of the graph. It is moved once to each device that reads it, other than its producer's."""

    producer: int
    readers: Sequence[int]
    nbytes: float


class Fusion(NamedTuple):
    """Nodes that take `seconds` longer unless they share a device. An infinite time means that they must."""

    nodes: Sequence[int]
    seconds: float


@dataclass(frozen=True, eq=False)
class CostModel:
    """Everything that the cost of a placement depends on, for nodes numbered from 0 to n-1."""

    devices: Sequence[DeviceCosts]
    choices: Sequence[Sequence[int]]
    """For each node, the devices that it may go to. Nodes that must share a device have equal choices."""
    values: Sequence[Value]
    collect: Callable[[Labels], Sequence[Sequence[int]]]
    """Returns the subgraphs of a placement, in run order."""
    fusions: Sequence[Fusion] = ()

    def seconds(self, labels: Labels) -> float:
        """Return the whole cost of a placement."""
        launches = sum(self.devices[labels[nodes[0]]].launch_seconds for nodes in self.collect(labels))
        return launches + Ledger(self, labels).seconds_around(range(len(labels)))

    def move_seconds(self, nbytes: float, source: int, destination: int) -> float:
        """Return the time to move a value from one device, or the host, to another."""
        if source == destination:
            return 0.0
        return nbytes * sum(self.devices[end].byte_seconds for end in (source, destination) if end != HOST)

    def common_choices(self, nodes: Sequence[int]) -> list[int]:
        return [d for d in self.choices[nodes[0]] if all(d in self.choices[node] for node in nodes)]

    @cached_property
    def reads(self) -> list[list[int]]:
        """For each node, the values that it reads, by index."""
        return self._by_node(value.readers for value in self.values)

    @cached_property
    def writes(self) -> list[list[int]]:
        return self._by_node((value.producer,) for value in self.values)

    @cached_property
    def fusions_of(self) -> list[list[int]]:
        return self._by_node(fusion.nodes for fusion in self.fusions)

    def _by_node(self, groups: Iterable[Sequence[int]]) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.choices]
        for index, nodes in enumerate(groups):
            for node in nodes:
                if node != HOST:
                    found[node].append(index)
        return found


class Ledger:
    """A placement that can change, and that tells what its parts cost.

    Moving or pricing a node takes time for its own edges only, however many others read its values.
    """

    def __init__(self, model: CostModel, labels: Labels) -> None:
        self.model = model
        self.labels = list(labels)
        self._readers = [[0] * (len(model.devices) + 1) for _ in model.values]  # the last is the host's
        for readers, value in zip(self._readers, model.values, strict=True):
            for node in value.readers:
                readers[HOST if node == HOST else labels[node]] += 1

    def move(self, nodes: Iterable[int], device: int) -> None:
        for node in nodes:
            for index in self.model.reads[node]:
                self._readers[index][self.labels[node]] -= 1
                self._readers[index][device] += 1
            self.labels[node] = device

    def seconds_around(self, nodes: Sequence[int]) -> float:
        """Return the part of the cost that depends on where `nodes` are, not counting launches."""
        model, labels = self.model, self.labels
        seconds = sum(model.devices[labels[node]].node_seconds[node] for node in nodes)
        for index in {i: None for node in nodes for i in (*model.reads[node], *model.writes[node])}:
            producer, _, nbytes = model.values[index]
            home = HOST if producer == HOST else labels[producer]
            for device in range(HOST, len(model.devices)):
                if device != home and self._readers[index][device]:
                    seconds += model.move_seconds(nbytes, home, device)
        for index in {i: None for node in nodes for i in model.fusions_of[node]}:
            group, lost = model.fusions[index]
            if any(labels[node] != labels[group[0]] for node in group):
                seconds += lost
        return seconds

    def alternatives(self, subgraphs: Sequence[Sequence[int]], index: int) -> dict[int, float]:
        """Return, for each device that can take a whole subgraph, the cost that depends on that choice.

        A subgraph on the device of the one before or after it shares that one's launch.
        """
        nodes = subgraphs[index]
        beside = [self.labels[subgraphs[i][0]] for i in (index - 1, index + 1) if 0 <= i < len(subgraphs)]
        own = self.labels[nodes[0]]
        prices = {}
        for device in self.model.common_choices(nodes):
            self.move(nodes, device)
            launches = 1 - beside.count(device)
            prices[device] = self.seconds_around(nodes) + launches * self.model.devices[device].launch_seconds
        self.move(nodes, own)
        return prices
