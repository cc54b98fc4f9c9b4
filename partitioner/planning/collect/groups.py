"""Joins the nodes that must, or should, share a subgraph."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from affinity.union_find import UnionFind

from .dag import Dag, Edges, members
from .rings import Ring, break_rings, fuse, ring_nodes

Groups = Sequence[Sequence[int]]


def close_groups(predecessors: Edges, groups: Groups) -> list[list[int]]:
    """Return the least disjoint groups that hold the given ones and can each run as one step.

    Groups that overlap are merged, and so is all that lies on a cycle through them. Groups of one node
    are left out; the others are sorted, and in the order of their first nodes. Near linear.
    """
    if not groups:
        return []
    sets = UnionFind(len(predecessors))
    _join(sets, groups)
    _join(sets, ring_nodes(predecessors, sets.numbered()))
    return [group for group in members(sets.numbered()) if len(group) > 1]


def must_parts(dag: Dag, groups: Groups) -> list[int]:
    """Return each node's part once the groups are whole, or -1 for a node with no device."""
    labels = dag.labels
    leader = list(range(len(dag)))
    if groups:
        edges = [before if label >= 0 else () for label, before in zip(labels, dag.predecessors, strict=True)]
        for group in close_groups(edges, [[node for node in group if labels[node] >= 0] for group in groups]):
            for node in group:
                if labels[node] != labels[group[0]]:
                    raise ValueError(
                        f"Nodes {group[0]} and {node} must stay together, but their devices differ."
                    )
                leader[node] = group[0]
    part_of: list[int] = []
    parts = 0
    for node, first in enumerate(leader):
        if labels[node] < 0:
            part_of.append(-1)
        elif first < node:
            part_of.append(part_of[first])
        else:
            part_of.append(parts)
            parts += 1
    return part_of


def should_parts(dag: Dag, groups: Groups) -> tuple[list[int], list[Ring]]:
    """Return each node's part after joining the one-device groups, and the rings that had to be broken."""
    whole = [sorted(group) for group in groups if len({dag.labels[node] for node in group}) == 1]
    inputs: dict[int, dict[int, None]] = {}
    for group in whole:
        inside = set(group)
        for node in group:
            inputs.setdefault(node, {}).update(
                (other, None) for other in dag.predecessors[node] if other in inside
            )
    fused = [tuple(inputs.get(node, ())) for node in range(len(dag))]
    sets = fuse(fused)
    for group in whole:
        for earlier, node in pairwise(group):
            if sets.union(earlier, node):  # no edge of the group connects the two
                fused[node] += (earlier,)
    return break_rings(dag, fused)


def _join(sets: UnionFind, groups: Iterable[Sequence[int]]) -> None:
    for group in groups:
        for node in group:
            sets.union(group[0], node)
