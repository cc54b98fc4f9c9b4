"""The strategy `connected` is the scheme of OpenVINO's HETERO: join along every edge, then repair."""

from collections.abc import Sequence

from .dag import Dag
from .rings import Ring, break_rings, fuse, ring_nodes


def connected_parts(dag: Dag) -> tuple[list[int], list[Ring]]:
    """Return each node's subgraph and the broken rings. It is near linear on chains and separate rings."""
    labels = dag.labels
    fused = [
        [other for other in before if labels[other] == label]
        for label, before in zip(labels, dag.predecessors, strict=True)
    ]
    part_of = fuse(fused).numbered()
    for nodes in ring_nodes(dag.predecessors, part_of):
        returns = _returns(dag, part_of, nodes)
        for node in nodes:
            fused[node] = [other for other in fused[node] if returns[other] == returns[node]]
    return break_rings(dag, fused)


def _returns(dag: Dag, part_of: Sequence[int], nodes: Sequence[int]) -> dict[int, int]:
    """Return, for each node of a ring, how often a path to it can have left its subgraph and come back.

    Each node hands on that count for the subgraphs upstream that still have nodes to come.
    """
    last = {part_of[node]: node for node in nodes}
    upstream: dict[int, dict[int, int]] = {}
    for node in nodes:
        own = part_of[node]
        counts = {own: 0}
        for other in dag.predecessors[node]:
            for part, times in upstream.get(other, {}).items():
                times += part == own != part_of[other]
                if last[part] >= node and times > counts.get(part, -1):
                    counts[part] = times
        upstream[node] = counts
    return {node: upstream[node][part_of[node]] for node in nodes}
