"""The data that solving a problem gives. The public `Plan` adds the methods that users call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from affinity import Decision, Verdict
from affinity.graph import Graph, NodeOutcome, ValueType

from .model import Model
from .options import Options
from .problem import Problem
from .target import PlannedDevice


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
    bodies: Mapping[str, PlanData]


@dataclass(frozen=True)
class Ring:
    """Subgraphs that needed each other, each by its first node, and the node isolated to part them."""

    subgraphs: tuple[str, ...]
    isolated: str


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a node went, and each device's verdict on it, in the order of `Plan.devices`."""

    op: str
    origin: str
    decision: Decision
    verdicts: tuple[Verdict, ...]


@dataclass(frozen=True, repr=False)
class PlanData:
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
    outcomes: Mapping[str, NodeOutcome]
    remarks: Mapping[str, str]
    """For each node that a rewrite was considered for and that stays, the reason."""
    rings: tuple[Ring, ...]
    strategy: str
    objective: str
    lower_bound: int
    """No valid partition of these labels has fewer subgraphs."""
    notes: tuple[str, ...]
    """What a reader of the summary should know."""
    measured: Mapping[str, Any]
    """Errors, times and bounds that planning found, as plain JSON data."""
    problem: Problem = field(compare=False)
    """What the plan was solved from, so that it can be solved again. It is not public."""

    warnings: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    """Those of the notes that say that the plan is not what the user asked for."""

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def graph(self) -> Graph:
        return self.problem.model.graph

    @property
    def options(self) -> Options:
        return self.problem.options

    def verdict(self, node: str) -> Verdict | None:
        """Return the verdict of a placed node's own device, or None if the host drives the node."""
        placement = self.placements[node]
        pairs = zip(self.devices, placement.verdicts, strict=True)
        return next((verdict for device, verdict in pairs if device.name == placement.decision.device), None)

    def walk(self) -> Iterator[PlanData]:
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
        """Each node's device. A copied, inlined or lowered node gives that of its first copy or part."""
        labels: dict[str, str] = {}
        for subgraph in self.subgraphs:
            for node in subgraph.nodes:
                labels.setdefault(node, subgraph.device)
        for part in self.walk():
            for name, placement in part.placements.items():
                if name in labels:
                    labels.setdefault(placement.origin, labels[name])
        return labels


def with_outputs(plan: PlanData, names: Sequence[str]) -> PlanData:
    """Return the plan with more values among its outputs. Those that its model lacks are passed over."""
    graph = plan.graph
    types = {name: graph.types[graph.value_ids[name]] for name in names if name in graph.value_ids}
    written: dict[str, list[str]] = {}
    for name in types:
        written.setdefault(graph.names[graph.producer[graph.value_ids[name]]], []).append(name)
    steps = []
    for step in plan.steps:
        nodes = [step.node] if isinstance(step, ControlStep) else step.nodes
        more = (name for node in nodes for name in written.get(node, ()))
        steps.append(replace(step, outputs=tuple(dict.fromkeys([*step.outputs, *more]))))
    return replace(plan, steps=tuple(steps), outputs=(*plan.outputs, *types), types={**types, **plan.types})
