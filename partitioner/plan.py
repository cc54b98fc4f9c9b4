"""The result of planning: frozen, deterministic, and plain data apart from its link to the model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from affinity import Decision, Verdict

from .graph import Fate, ValueType

if TYPE_CHECKING:
    from .planning.problem import Problem


@dataclass(frozen=True)
class Subgraph:
    """Nodes that run together on one device. `nodes` is in run order, and includes those `copied`."""

    device: str
    nodes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    copied: tuple[str, ...] = ()


@dataclass(frozen=True)
class ControlStep:
    """An If, Loop or Scan that the executor drives, with a plan for each body."""

    node: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    bodies: Mapping[str, Plan]
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a node went, and each device's verdict on it, in the order of `Plan.devices`."""

    op: str
    origin: str
    decision: Decision
    verdicts: tuple[Verdict, ...]


@dataclass(frozen=True)
class PlannedDevice:
    """A device as the plan knows it."""

    name: str
    backend: str
    emulated: bool = False
    float32_as: str = "float32"
    precision: str | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Plan:
    """Which node runs where, in which order, and why."""

    steps: tuple[Subgraph | ControlStep, ...]
    devices: tuple[PlannedDevice, ...]
    """By priority."""
    missing: Mapping[str, str]
    """Devices that were asked for and are not on this machine, each with the reason."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, ValueType]
    """Of the inputs, the outputs and every value that enters or leaves a step."""
    placements: Mapping[str, Placement]
    fates: Mapping[str, Fate]
    strategy: str
    objective: str
    lower_bound: int
    """No valid partition of these labels has fewer subgraphs."""
    notes: tuple[str, ...]
    """What a reader of the summary should know."""
    measured: Mapping[str, Any]
    """Errors, times and bounds that planning found, as plain JSON data."""
    recall: Callable[[], Problem] = field(compare=False, repr=False)
    """Gives the model and all that is known of it, to cut submodels or to plan again."""

    def walk(self) -> Iterator[Plan]:
        """This plan, then the plans of its bodies at any depth."""
        yield self
        for step in self.steps:
            if isinstance(step, ControlStep):
                for body in step.bodies.values():
                    yield from body.walk()

    @cached_property
    def subgraphs(self) -> tuple[Subgraph, ...]:
        """In run order, those of bodies included."""
        found: list[Subgraph] = []
        for step in self.steps:
            if isinstance(step, Subgraph):
                found.append(step)
            else:
                found.extend(subgraph for body in step.bodies.values() for subgraph in body.subgraphs)
        return tuple(found)

    @property
    def affinity(self) -> dict[str, str]:
        """Each node's device. A copied node gives its first copy's."""
        labels: dict[str, str] = {}
        for subgraph in self.subgraphs:
            for node in subgraph.nodes:
                labels.setdefault(node, subgraph.device)
        return labels
