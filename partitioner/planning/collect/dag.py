"""Defines the graph that every step of the collector works on, and merges its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from affinity.order import topological_order

Edges = Sequence[Sequence[int]]
"""For each node, its neighbours on one side."""


@dataclass(frozen=True, eq=False)
class Dag:
    """Nodes 0 to n-1 in a topological order, each with a device."""

    predecessors: Edges
    labels: Sequence[int]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def successors(self) -> Edges:
        return reverse(self.predecessors)


def reverse(edges: Edges) -> list[list[int]]:
    """Return the same edges, listed at their other ends."""
    turned: list[list[int]] = [[] for _ in edges]
    for node, neighbours in enumerate(edges):
        for other in neighbours:
            turned[other].append(node)
    return turned


def members(part_of: Sequence[int]) -> list[list[int]]:
    """Return the nodes of each part, in order. A node of part -1 is in none."""
    parts: list[list[int]] = [[] for _ in range(max(part_of, default=-1) + 1)]
    for node, part in enumerate(part_of):
        if part >= 0:
            parts[part].append(node)
    return parts


def quotient(predecessors: Edges, part_of: Sequence[int]) -> list[list[int]]:
    """Return the predecessors of each part, with no parallel edges and no self-edges, in O(V + E)."""
    sources: list[list[int]] = [[] for _ in range(max(part_of, default=-1) + 1)]
    for part, before in zip(part_of, predecessors, strict=True):
        if part >= 0:
            for node in before:
                if (other := part_of[node]) != part and other >= 0:
                    sources[part].append(other)
    return [list(dict.fromkeys(found)) if len(found) > 1 else found for found in sources]


def contract(dag: Dag, part_of: Sequence[int]) -> tuple[Dag, list[int]]:
    """Return a graph of the parts, and where each old node went. The parts must form no cycle."""
    sources: Edges = quotient(dag.predecessors, part_of)
    moved = list(part_of)
    if any(before and max(before) > part for part, before in enumerate(sources)):
        order = topological_order(reverse(sources))
        assert len(order) == len(sources), "the parts form a cycle"
        place = [0] * len(order)
        for position, part in enumerate(order):
            place[part] = position
        sources = [[place[other] for other in sources[part]] for part in order]
        moved = follow(part_of, place)
    labels = [0] * len(sources)
    for part, label in zip(moved, dag.labels, strict=True):
        if part >= 0:
            labels[part] = label
    return Dag(sources, labels), moved


def follow(first: Sequence[int], then: Sequence[int]) -> list[int]:
    """Apply one mapping of nodes after another, and leave -1 as it is."""
    return [then[part] if part >= 0 else -1 for part in first]
