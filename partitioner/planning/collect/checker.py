"""Checks every partition, with no code in common with what makes them."""

from collections.abc import Sequence


def check(
    predecessors: Sequence[Sequence[int]],
    labels: Sequence[int],
    subgraphs: Sequence[Sequence[int]],
    must: Sequence[Sequence[int]] = (),
) -> None:
    """Raise ValueError unless `subgraphs` can run in the order given. O(V + E).

    Each node with a device is in exactly one, after all that it reads from. None is empty or has two
    devices, and no group of `must` is parted.
    """
    home = [-1] * len(labels)
    for index, nodes in enumerate(subgraphs):
        if not nodes:
            raise ValueError(f"Subgraph {index} is empty.")
        for node in nodes:
            if not 0 <= node < len(labels) or labels[node] < 0:
                raise ValueError(f"Subgraph {index} holds {node}, which is not a node with a device.")
            if home[node] >= 0:
                raise ValueError(f"Node {node} is in subgraph {home[node]} and again in {index}.")
            if labels[node] != labels[nodes[0]]:
                raise ValueError(f"Subgraph {index} holds nodes {nodes[0]} and {node}, whose devices differ.")
            for other in predecessors[node]:
                if home[other] < 0 and labels[other] >= 0:
                    raise ValueError(
                        f"Node {node} of subgraph {index} reads from {other}, which has not run."
                    )
            home[node] = index
    for node, label in enumerate(labels):
        if label >= 0 and home[node] < 0:
            raise ValueError(f"Node {node} is in no subgraph.")
    for group in must:
        if len({home[node] for node in group} - {-1}) > 1:
            raise ValueError(f"Nodes {list(group)} must stay together, but a cut parts them.")
