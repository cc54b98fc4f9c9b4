"""Measures the error of a run against the reference, without counting near ties."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from affinity.graph import ABSENT, Graph

from ..model.reference import Reference
from .error import relative_error
from .ties import choosers, chosen_axis, near_tie


@dataclass(frozen=True)
class Comparison:
    errors: Mapping[str, float]
    """The error of each output of the model."""
    ties: tuple[str, ...]
    """The nodes that chose differently from the reference in a near tie."""
    followed: Mapping[str, Any]
    """The values that the reference was given: the inputs, and the results of the nodes in `ties`."""

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)


def compare(
    reference: Reference, inputs: Mapping[str, Any], got: Mapping[str, Any], tolerance: float
) -> Comparison:
    """Compare the values in `got` with the reference's on `inputs`, at the outputs of the model.

    Where `got` holds one of `ties.choosers` and it differs by a near tie, the reference follows that choice,
    so that the error left is the real one. Where `got` holds intermediate values in place of outputs, the
    reference finishes the model from them. This costs one run, and one more for each tie.
    """
    graph = reference.graph
    outputs = [graph.value_names[value] for value in graph.outputs]
    chooser = choosers(graph)
    if any(name not in got for name in outputs):
        rest = [*outputs, *chooser]
        got = dict(zip(rest, reference.run({**inputs, **got}, rest), strict=True))
    pending = {name: node for name, node in chooser.items() if name in got}
    followed, ties = dict(inputs), []
    while True:
        operands = [graph.value_names[v] for n in pending.values() for v in graph.reads[n] if v != ABSENT]
        wanted = [*outputs, *pending, *operands]
        expected = dict(zip(wanted, reference.run(followed, wanted), strict=True))
        for name in list(pending):
            node = pending.pop(name)
            if results := _tied_results(graph, node, name, np.asarray(got[name]), expected, tolerance):
                followed.update(results)
                ties.append(graph.names[node])
                break
        else:
            errors = {name: relative_error(got[name], expected[name]) for name in outputs}
            return Comparison(errors, tuple(ties), followed)


def _tied_results(
    graph: Graph, node: int, name: str, choice: np.ndarray, expected: Mapping[str, Any], tolerance: float
) -> dict[str, Any]:
    """Return what the reference's node would write had it made `choice`, or {} unless that is a near tie."""
    if np.array_equal(choice, expected[name]):
        return {}
    op, attributes = graph.ops[node], graph.attributes(node)
    operands: list[Any] = [None if v == ABSENT else expected[graph.value_names[v]] for v in graph.reads[node]]
    if not near_tie(op, attributes, operands, expected[name], choice, tolerance):
        return {}
    results = {name: choice}
    if op == "TopK" and (values := graph.writes[node][0]) != ABSENT:
        results[graph.value_names[values]] = np.take_along_axis(
            operands[0], choice, chosen_axis(op, attributes)
        )
    return results
