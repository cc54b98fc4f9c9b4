"""Flattens a plan and its bodies into numbered subgraphs and the values that pass between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from affinity.graph import ValueType

from ..core.plan import ControlStep, Placement, PlanData, Subgraph
from ..core.target import PlannedDevice
from ..plumbing.text import size
from .rewrites import Rewrites


@dataclass(frozen=True)
class SubgraphSite:
    """A subgraph with its place in the plan. `index` is its position in `Plan.subgraphs`."""

    index: int
    subgraph: Subgraph
    plan: PlanData
    """The plan that it is a step of: the whole model's, or a body's."""
    position: int
    """Its position among the steps of `plan`."""
    inside: tuple[tuple[str, str], ...]
    """The bodies around it, outermost first, each as its control-flow node and the body's name."""

    @property
    def placed(self) -> list[str]:
        copied = set(self.subgraph.copied)
        return [node for node in self.subgraph.nodes if node not in copied]

    def ops(self, most: int = 3, rest: str = " and more") -> str:
        """List the subgraph's most common ops, such as `12 MatMul, 6 Add, Relu and more`."""
        counted = Counter(self.plan.placements[node].op for node in self.placed).most_common()
        shown = ", ".join(op if times == 1 else f"{times:,} {op}" for op, times in counted[:most])
        return shown if len(counted) <= most else shown + rest


@dataclass(frozen=True)
class Link:
    """A value that one subgraph writes and another reads."""

    value: str
    type: ValueType
    writer: int
    reader: int
    transfer: bool
    """Whether the value moves to another device here. Later readers on that device find it there."""


@dataclass
class Overview:
    rewrites: Rewrites
    sites: list[SubgraphSite] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    placements: dict[str, Placement] = field(default_factory=dict)
    """The placement of each node, at any depth."""
    homes: dict[str, list[int]] = field(default_factory=dict)
    """The indices of the subgraphs that hold each node. Only a copied node has several."""

    @property
    def transfers(self) -> list[Link]:
        return [link for link in self.links if link.transfer]


def overview_of(plan: PlanData) -> Overview:
    """Return the overview of a plan, in time linear in the plan's size."""
    overview = Overview(Rewrites(plan))
    _follow(plan, (), {}, overview)
    return overview


def _follow(
    plan: PlanData, inside: tuple[tuple[str, str], ...], outer: Mapping[str, list[int]], overview: Overview
) -> dict[str, list[int]]:
    """Add a plan to `overview`, and return the subgraphs that may have written each of its values."""
    writers = {name: outer[name] for name in plan.inputs if name in outer}
    arrived: set[tuple[str, str]] = set()
    overview.placements.update(plan.placements)
    for position, step in enumerate(plan.steps):
        if isinstance(step, ControlStep):
            writers.update(_follow_bodies(step, inside, writers, overview))
            continue
        index = len(overview.sites)
        overview.sites.append(SubgraphSite(index, step, plan, position, inside))
        for node in step.nodes:
            overview.homes.setdefault(node, []).append(index)
        for value in step.inputs:
            for writer in writers.get(value, ()):
                moves = (
                    overview.sites[writer].subgraph.device != step.device
                    and (value, step.device) not in arrived
                )
                overview.links.append(Link(value, plan.types[value], writer, index, moves))
                if moves:
                    arrived.add((value, step.device))
        writers.update((value, [index]) for value in step.outputs)
    return writers


def _follow_bodies(
    step: ControlStep, inside: tuple[tuple[str, str], ...], outer: Mapping[str, list[int]], overview: Overview
) -> dict[str, list[int]]:
    writers: dict[str, list[int]] = {}
    for name, body in step.bodies.items():
        inner = _follow(body, (*inside, (step.node, name)), outer, overview)
        # A Loop's body gives its condition first, so results line up from the end.
        for result, value in zip(reversed(body.outputs), reversed(step.outputs), strict=False):
            writers.setdefault(value, []).extend(inner.get(result, ()))
    return writers


def total_size(types: Iterable[ValueType]) -> str:
    """Format the total size of some values: `1.5 KiB`, or `1.5 KiB+` if a size is known only at run time."""
    types = list(types)
    return size(sum(kind.nbytes for kind in types)) + ("" if all(kind.static for kind in types) else "+")


def device_caveats(device: PlannedDevice) -> str:
    """Describe how a device differs from real hardware at full precision, such as `emulated on ORT:CPU`."""
    facts = []
    if device.emulated:
        facts.append("simulated" if device.name == device.backend else f"emulated on {device.backend}")
    if device.precision:
        facts.append(device.precision)
    elif device.float32_as != "float32":
        facts.append(f"computes in {device.float32_as}")
    return ", ".join(facts)
