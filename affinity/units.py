"""Reduces a graph to what placement by memory or throughput needs: units that move whole, and bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .graph import Graph
from .order import topological_order

OUTSIDE = -1
"""Stands for the caller in place of a unit. The caller gives the inputs and takes the outputs."""


@dataclass(frozen=True, slots=True)
class Activation:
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
    """A graph's units, in a topological order. Each must-group is one, and so is each other placed node."""

    members: list[list[int]]
    activations: list[Activation]
    weights: list[Weight]

    def __len__(self) -> int:
        return len(self.members)

    def successors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.members]
        for activation in self.activations:
            if activation.writer != OUTSIDE:
                found[activation.writer].extend(activation.readers)
        return found


def units_of(graph: Graph, groups: Sequence[Sequence[int]] = ()) -> Units:
    """Return a graph's units, one for each of the disjoint `groups`, in the graph's order where possible.

    The output of a copied node, such as a dequantised weight, is an activation that lives only while its
    reader runs.
    """
    members = _members(graph, groups)
    unit_of = {node: unit for unit, nodes in enumerate(members) for node in nodes}
    returned = set(graph.outputs)
    activations = []
    for value, kind in enumerate(graph.types):
        if not graph.constant[value]:
            writer = unit_of.get(graph.producer[value], OUTSIDE)
            readers = sorted({unit_of[node] for node in graph.readers[value] if node in unit_of} - {writer})
            if readers or writer != OUTSIDE:
                activations.append(Activation(kind.nbytes, writer, tuple(readers), value in returned))

    needed_by: dict[int, list[int]] = {}
    for unit, nodes in enumerate(members):
        read = (value for node in (*nodes, *graph.copies_for(nodes)) for value in graph.reads[node])
        for value in dict.fromkeys(value for value in read if value >= 0 and graph.constant[value]):
            if graph.producer[value] < 0:
                needed_by.setdefault(value, []).append(unit)
            else:
                activations.append(Activation(graph.types[value].nbytes, unit, ()))
    weights = [
        Weight(graph.types[value].nbytes, graph.types[value].dtype == "float32", tuple(readers))
        for value, readers in needed_by.items()
    ]
    inner = graph.nested_bytes.items()
    weights += [Weight(nbytes, False, (unit_of[node],)) for node, nbytes in inner if node in unit_of]
    return Units(members, activations, weights)


def _members(graph: Graph, groups: Sequence[Sequence[int]]) -> list[list[int]]:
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
    order = topological_order(successors)
    assert len(order) == len(members), "must-groups need each other in a ring"
    return [members[unit] for unit in order]
