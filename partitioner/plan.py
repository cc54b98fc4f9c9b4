"""The result of planning: frozen, deterministic, and plain data apart from its link to the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from affinity import Decision, Verdict

from .graph import Fate, ValueType
from .text import count

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from .debug.verification import Verification
    from .execution import CompiledPlan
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


@dataclass(frozen=True)
class PlannedDevice:
    """A device as the plan knows it."""

    name: str
    backend: str
    emulated: bool = False
    float32_as: str = "float32"
    precision: str | None = None
    memory: int | None = None


@dataclass(frozen=True, repr=False)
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
    remarks: Mapping[str, str]
    """For each control-flow node that is left, why it was not rewritten."""
    rings: tuple[Ring, ...]
    strategy: str
    objective: str
    lower_bound: int
    """No valid partition of these labels has fewer subgraphs."""
    notes: tuple[str, ...]
    """What a reader of the summary should know."""
    measured: Mapping[str, Any]
    """Errors, times and bounds that planning found, as plain JSON data."""
    problem: Problem = field(compare=False, repr=False)
    """Internal: the model and all that is known of it, to cut submodels or to plan again."""

    def compile(self, executor: str = "local", address: str | None = None) -> CompiledPlan:
        """Compile each subgraph on its device. `executor="ray"` does so in Ray actors, at `address`.

        A node that fails to compile moves to the next device, with a warning, or raises `CompileError` if
        the plan is strict. The result's `plan` is the one that runs.
        """
        from .execution import compile_plan

        return compile_plan(self, executor, address)

    def explain(self, node: str | int | Subgraph) -> str:
        """Why a node is where it is, or why a subgraph cannot merge with the previous one on its device."""
        from .debug.explain import explain

        return explain(self, node)

    def verify(
        self, inputs: Any = None, tolerance: float | None = None, folder: str | PathLike[str] | None = None
    ) -> Verification:
        """Compare a run with the unsplit model's, and on a mismatch find the first node that diverges.

        Inputs that are left out are generated. That node is written to `folder` as a model with its inputs.
        """
        from .debug.verification import verify

        return verify(self, inputs, tolerance, folder)

    def dump(self, folder: str | PathLike[str], inputs: Any = None) -> Path:
        """Write the report, JSON, DOT and submodels.

        With `inputs`, also times and errors. Gives the report.
        """
        from .debug.dump import dump

        return dump(self, folder, inputs)

    def save(self, folder: str | PathLike[str]) -> None:
        """Store the plan with its submodels, for `partitioner.load`. It replaces only a saved plan."""
        from .storage.saved import save

        save(self, folder)

    def __str__(self) -> str:
        from .debug.summary import summarise

        return summarise(self)

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(subgraph.device for subgraph in self.subgraphs))
        return f"<Plan of {count(len(self.subgraphs), 'subgraph')} on {devices!r}>"

    def _repr_svg_(self) -> str:
        from .debug.picture import picture

        return picture(self)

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
