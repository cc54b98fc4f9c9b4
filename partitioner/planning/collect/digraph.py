"""Offers the collector for any directed acyclic graph of networkx."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ...core.errors import ModelError, OptionError
from ...plumbing.text import suggest
from .collector import collect
from .dag import Dag, Edges, contract, members
from .tarjan import cyclic_components

if TYPE_CHECKING:
    import networkx


def partition_graph(
    digraph: networkx.DiGraph, device: str = "device", strategy: str = "fewest"
) -> list[set[Any]]:
    """Cut a directed acyclic graph into sets of nodes, each of one device, in an order that can run.

    `device` names the node attribute that holds each node's device, which may be any hashable value.
    `fewest` gives the minimum for two devices, in near linear time. `connected` gives sets that are weakly
    connected. The result depends on the order in which nodes were added, never on their hashes.

    Raises ModelError for a cycle or a node without a device, and OptionError for a wrong argument.
    """
    import networkx

    if not isinstance(digraph, networkx.DiGraph):
        raise OptionError(
            f"partition_graph needs a networkx.DiGraph, not {type(digraph).__name__}."
            " For a model, use partition()."
        )
    nodes = list(digraph)
    labels = _labels(digraph, device)
    number = {node: index for index, node in enumerate(nodes)}
    predecessors = [sorted(number[other] for other in digraph.pred[node]) for node in nodes]
    _refuse_cycles(nodes, predecessors)
    dag, place = contract(Dag(predecessors, labels), range(len(nodes)))
    in_order = [nodes[index] for (index,) in members(place)]
    subgraphs = collect(dag.predecessors, dag.labels, strategy=strategy).subgraphs
    return [{in_order[position] for position in subgraph} for subgraph in subgraphs]


def _labels(digraph: networkx.DiGraph, key: str) -> list[int]:
    numbers: dict[Hashable, int] = {}
    labels = []
    for node, attributes in digraph.nodes(data=True):
        if (device := attributes.get(key)) is None:
            raise ModelError(
                f"Node {node!r} has no {key!r} attribute.{suggest(str(key), map(str, attributes))}"
                " Give every node a device, or name the attribute with device=."
            )
        try:
            labels.append(numbers.setdefault(device, len(numbers)))
        except TypeError:
            raise ModelError(
                f"Node {node!r} has the unhashable device {device!r}. Give it one name."
            ) from None
    return labels


def _refuse_cycles(nodes: Sequence[Any], predecessors: Edges) -> None:
    loops = [[index] for index, before in enumerate(predecessors) if index in before]
    if not (components := loops or cyclic_components(predecessors)):
        return
    inside = set(components[0])
    seen: dict[int, int] = {}
    index = components[0][0]
    while index not in seen:
        seen[index] = len(seen)
        index = next(other for other in predecessors[index] if other in inside)
    cycle = [repr(nodes[i]) for i in (index, *reversed(list(seen)[seen[index] :]))]
    shown = cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]]
    raise ModelError(f"The graph has a cycle: {' -> '.join(shown)}. Remove one of its edges.")
