"""Joins nodes along chosen edges, finds the rings that this makes, and breaks them by isolating nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from affinity.union_find import UnionFind

from .dag import Dag, Edges, members, quotient
from .tarjan import cyclic_components


@dataclass(frozen=True, slots=True)
class Ring:
    """Subgraphs that needed each other, each given by its first node, and the node that was cut loose."""

    subgraphs: tuple[int, ...]
    isolated: int


def fuse(fused: Edges) -> UnionFind:
    """Return the subgraphs that result if each node is joined to its `fused` inputs."""
    sets = UnionFind(len(fused))
    for node, inputs in enumerate(fused):
        for other in inputs:
            sets.union(other, node)
    return sets


def ring_nodes(predecessors: Edges, part_of: Sequence[int]) -> Iterator[list[int]]:
    """Return the sorted nodes of each set of parts that need each other, in O(V + E) and a sort."""
    components = cyclic_components(quotient(predecessors, part_of))
    parts = members(part_of) if components else []
    for component in components:
        yield sorted(node for part in component for node in parts[part])


def break_rings(dag: Dag, fused: Edges) -> tuple[list[int], list[Ring]]:
    """Return each node's subgraph after enough of the `fused` edges are cut to leave no ring.

    `fused` lists, for each node, earlier nodes of its device. A ring within one device is merged, which
    needs no cut. Each round costs the size of its own ring, so separate rings take O(V + E) in all.
    """
    fused = list(fused)
    rounds_left = sum(map(len, fused))
    rings: list[Ring] = []
    part_of = fuse(fused).numbered()
    pending = list(ring_nodes(dag.predecessors, part_of))
    if not pending:
        return part_of, rings
    while pending:
        nodes = pending.pop()
        if all(dag.labels[node] == dag.labels[nodes[0]] for node in nodes):
            for node in nodes[1:]:
                fused[node] = (nodes[0],)
            continue
        place = {node: position for position, node in enumerate(nodes)}
        predecessors = [
            [place[other] for other in dag.predecessors[node] if other in place] for node in nodes
        ]
        inputs = [[place[other] for other in fused[node]] for node in nodes]
        part_of = fuse(inputs).numbered()
        chosen = _node_to_isolate(predecessors, inputs, part_of)
        rings.append(Ring(tuple(nodes[part[0]] for part in members(part_of)), nodes[chosen]))
        rounds_left -= 1
        assert inputs[chosen], "a round must cut an edge"
        assert rounds_left >= 0, "there cannot be more rounds than edges"
        fused[nodes[chosen]] = inputs[chosen] = []
        for ring in ring_nodes(predecessors, fuse(inputs).numbered()):
            pending.append([nodes[position] for position in ring])
    return fuse(fused).numbered(), rings


def _node_to_isolate(predecessors: Edges, fused: Edges, part_of: Sequence[int]) -> int:
    """Pick the node of a ring with the fewest, but some, fused inputs, and the earliest on a tie.

    Nodes that read from another subgraph of the ring go first. Failing those, it is a node where what
    came from another subgraph meets what did not; the subgraph of the first node always has one. A blind
    choice would peel a long chain, ahead of the ring or inside it, one node at a time.
    """
    entered = [
        any(part_of[other] != part_of[node] for other in before) for node, before in enumerate(predecessors)
    ]
    candidates = [node for node, inputs in enumerate(fused) if inputs and entered[node]]
    if not candidates:
        for node, before in enumerate(predecessors):
            entered[node] = entered[node] or any(entered[other] for other in before)
        candidates = [
            node
            for node, inputs in enumerate(fused)
            if any(entered[other] != entered[node] for other in inputs)
        ]
    return min(candidates, key=lambda node: len(fused[node]))
