"""Holds what the writers of both formats share: the submodels to store, and the names of their files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from affinity.graph import ValueType
from runtime import Submodel

from ..core.model import Model, Provenance
from ..core.plan import PlanData, Subgraph
from .folder import Folder


class StepFiles(NamedTuple):
    """The file of one step's submodel, and that of its weights if the format keeps them apart."""

    model: str
    weights: str | None = None


@dataclass(frozen=True)
class ModelFiles:
    """The files that hold the model of one plan."""

    steps: list[StepFiles]
    frame: str | None = None
    """The file with what the submodels of an ONNX model leave out."""
    constants: dict[str, Any] | None = None
    """The files with the constant outputs and the reset values of an OpenVINO model, by value."""


@dataclass(frozen=True)
class StoredModel:
    """All that is needed to merge the submodels of one plan into their model again."""

    files: ModelFiles
    nodes: Sequence[str]
    copied: Collection[str]
    provenance: Provenance
    inputs: Sequence[str]
    outputs: Sequence[str]
    states: Sequence[str]
    types: Mapping[str, ValueType]


class Storage(Protocol):
    """The functions of a format's module for saved plans."""

    def write_models(self, plans: Sequence[PlanData], folder: Folder) -> Iterator[ModelFiles]:
        """Write the submodels of each plan, and yield the names that they got."""

    def read_model(self, folder: Folder, stored: StoredModel, core: Any) -> Model:
        """Merge the files of one plan into its model. `core` is the `openvino.Core` to read with, if any."""


def step_submodels(plan: PlanData) -> Iterator[Submodel]:
    """Yield a submodel for each step, in the model's own precision, so that merging them loses nothing."""
    graph = plan.graph
    for step in plan.steps:
        nodes = [graph.node_ids[name] for name in (step.nodes if isinstance(step, Subgraph) else [step.node])]
        yield plan.model.cut(
            [node for node in nodes if not graph.copied[node]],
            [graph.value_ids[name] for name in step.inputs],
            [graph.value_ids[name] for name in step.outputs],
        )
