"""Finds random nodes. No two devices give the same random values, so the reference is given the plan's."""

from collections.abc import Mapping
from typing import Any

from affinity.graph import ABSENT, RANDOM_OPS

from ..model.reference import Reference
from .error import relative_error

_WITH_BODIES = frozenset({"If", "Loop", "Scan", "SequenceMap", "TensorIterator"})


def random_nodes(reference: Reference, inputs: Mapping[str, Any]) -> list[int]:
    """Return the random nodes. One with a body, or a Dropout that may train, counts if two runs differ."""
    graph = reference.graph
    return [
        node
        for node in graph.placed
        if graph.ops[node] in RANDOM_OPS or (_may_vary(reference, node) and _varies(reference, inputs, node))
    ]


def random_values(reference: Reference, inputs: Mapping[str, Any]) -> list[str]:
    """Return the names of the values that random nodes write, to pass from a run to the reference."""
    graph = reference.graph
    nodes = random_nodes(reference, inputs)
    return [graph.value_names[value] for node in nodes for value in graph.writes[node] if value != ABSENT]


def _may_vary(reference: Reference, node: int) -> bool:
    graph = reference.graph
    if graph.ops[node] == "Dropout" and len(graph.reads[node]) > 2 and graph.reads[node][2] != ABSENT:
        training = graph.small_constant(graph.reads[node][2])
        return training is None or bool(training)
    return graph.ops[node] in _WITH_BODIES


def _varies(reference: Reference, inputs: Mapping[str, Any], node: int) -> bool:
    graph = reference.graph
    entering, leaving = ([graph.value_names[v] for v in side] for side in graph.boundary([node]))
    given = dict(zip(entering, reference.run(inputs, entering), strict=True))
    runs = zip(reference.run(given, leaving), reference.run(given, leaving), strict=True)
    return any(relative_error(first, second) > 0 for first, second in runs)
