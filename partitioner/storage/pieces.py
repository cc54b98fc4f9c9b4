"""What the writers of both formats share: the submodels to store, and the names that they got."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runtime import Submodel

from ..formats.source import Source
from ..plan import Plan, Subgraph


@dataclass(frozen=True)
class Models:
    """The manifest's keys that name the model files of one plan."""

    steps: list[dict[str, str]]
    rest: dict[str, Any]


def pieces(plan: Plan, source: Source) -> Iterator[Submodel]:
    """A submodel for each step, in the model's own precision, so that merging them loses nothing."""
    graph = source.graph
    for step in plan.steps:
        nodes = [graph.node_ids[name] for name in (step.nodes if isinstance(step, Subgraph) else [step.node])]
        yield source.cut(
            [node for node in nodes if not graph.copied[node]],
            [graph.value_ids[name] for name in step.inputs],
            [graph.value_ids[name] for name in step.outputs],
        )
