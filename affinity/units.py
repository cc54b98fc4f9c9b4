"""A graph as placement by memory and by throughput sees it: units that move whole, and bytes."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

OUTSIDE = -1
"""In place of a unit: the caller, who gives the inputs and takes the outputs."""


class Sized(Protocol):
    @property
    def dtype(self) -> str | None: ...

    @property
    def nbytes(self) -> int: ...


class Dataflow(Protocol):
    """Nodes in a topological order. A negative value is one that is left out."""

    @property
    def reads(self) -> Sequence[Sequence[int]]: ...

    @property
    def writes(self) -> Sequence[Sequence[int]]: ...

    @property
    def types(self) -> Sequence[Sized]: ...

    @property
    def constant(self) -> Sequence[bool]: ...

    @property
    def outputs(self) -> Sequence[int]: ...

    @property
    def producer(self) -> Sequence[int]: ...

    @property
    def readers(self) -> Sequence[Sequence[int]]: ...

    @property
    def placed(self) -> Sequence[int]: ...

    @property
    def predecessors(self) -> Sequence[Sequence[int]]: ...

    @property
    def nested_bytes(self) -> Mapping[int, int]: ...

    def copies_for(self, nodes: Iterable[int]) -> Sequence[int]: ...


@dataclass(frozen=True, slots=True)
class Flow:
    """A value that is computed or given. `readers` is sorted, and leaves out the writer."""

    nbytes: int
    writer: int
    readers: tuple[int, ...]
    returned: bool = False


@dataclass(frozen=True, slots=True)
class Weight:
    """A stored constant, and the units that need it, directly or through copied nodes."""

    nbytes: int
    float32: bool
    readers: tuple[int, ...]


@dataclass(frozen=True)
class Units:
    """Each must-group is one unit, and so is each other placed node. They are in a topological order."""

    members: list[list[int]]
    flows: list[Flow]
    weights: list[Weight]

    def __len__(self) -> int:
        return len(self.members)

    def successors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.members]
        for flow in self.flows:
            if flow.writer != OUTSIDE:
                found[flow.writer].extend(flow.readers)
        return found


def topological_order(successors: Sequence[Sequence[int]], keys: Sequence[float]) -> list[int]:
    """The order that always takes the ready vertex with the least key. O(E + V log V)."""
    waiting = [0] * len(successors)
    for following in successors:
        for vertex in following:
            waiting[vertex] += 1
    ready = sorted((keys[vertex], vertex) for vertex, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for vertex in successors[order[-1]]:
            waiting[vertex] -= 1
            if not waiting[vertex]:
                heapq.heappush(ready, (keys[vertex], vertex))
    return order


def units_of(graph: Dataflow, groups: Sequence[Sequence[int]] = ()) -> Units:
    """Contract the disjoint `groups`, keeping the graph's own order as far as they allow.

    What a copied node computes (a dequantised weight) is a flow that lives only while its reader runs.
    """
    members = _members(graph, groups)
    unit_of = {node: unit for unit, nodes in enumerate(members) for node in nodes}
    returned = set(graph.outputs)
    flows = []
    for value, kind in enumerate(graph.types):
        if not graph.constant[value]:
            writer = unit_of.get(graph.producer[value], OUTSIDE)
            readers = sorted({unit_of[node] for node in graph.readers[value] if node in unit_of} - {writer})
            if readers or writer != OUTSIDE:
                flows.append(Flow(kind.nbytes, writer, tuple(readers), value in returned))

    needed_by: dict[int, list[int]] = {}
    for unit, nodes in enumerate(members):
        read = (value for node in (*nodes, *graph.copies_for(nodes)) for value in graph.reads[node])
        for value in dict.fromkeys(value for value in read if value >= 0 and graph.constant[value]):
            if graph.producer[value] < 0:
                needed_by.setdefault(value, []).append(unit)
            else:
                flows.append(Flow(graph.types[value].nbytes, unit, ()))
    weights = [
        Weight(graph.types[value].nbytes, graph.types[value].dtype == "float32", tuple(readers))
        for value, readers in needed_by.items()
    ]
    inner = graph.nested_bytes.items()
    weights += [Weight(nbytes, False, (unit_of[node],)) for node, nbytes in inner if node in unit_of]
    return Units(members, flows, weights)


def _members(graph: Dataflow, groups: Sequence[Sequence[int]]) -> list[list[int]]:
    leader = {node: first for group in groups if group for first in [min(group)] for node in group}
    by_leader: dict[int, list[int]] = {}
    for node in graph.placed:
        by_leader.setdefault(leader.get(node, node), []).append(node)
    members = list(by_leader.values())
    if not leader:
        return members
    unit_of = {node: unit for unit, nodes in enumerate(members) for node in nodes}
    successors: list[list[int]] = [[] for _ in members]
    for node, unit in unit_of.items():
        for before in graph.predecessors[node]:
            if unit_of[before] != unit:
                successors[unit_of[before]].append(unit)
    order = topological_order(successors, range(len(members)))
    assert len(order) == len(members), "must-groups need each other in a ring"
    return [members[unit] for unit in order]
