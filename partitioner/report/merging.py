"""Explains why a subgraph is not merged with the previous one on its device."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from ..core.plan import ControlStep, PlanData
from .overview import Overview, SubgraphSite


@dataclass(frozen=True)
class Hop:
    """A value, and the step that reads it: a subgraph's index, or the name of a control-flow node."""

    value: str
    reader: int | str


@dataclass(frozen=True)
class Apart:
    """What keeps a subgraph apart from `previous`, the index of the previous subgraph on its device."""

    previous: int
    path: tuple[Hop, ...]
    """The path from `previous` to this subgraph through other devices. It is empty if there is none."""


def apart(overview: Overview) -> dict[int, Apart]:
    """Return what keeps each subgraph apart from the previous one on its device in the same body, if any.

    Each search covers only the steps between the two, so all take O(devices * boundary values).
    """
    found = {}
    last: dict[tuple[object, str], SubgraphSite] = {}
    indices = {(site.inside, site.position): site.index for site in overview.sites}
    for site in overview.sites:
        key = (site.inside, site.subgraph.device)
        if previous := last.get(key):
            hops = []
            for value, position in _path(site.plan, previous.position, site.position):
                step = site.plan.steps[position]
                hops.append(
                    Hop(value, step.node if isinstance(step, ControlStep) else indices[site.inside, position])
                )
            found[site.index] = Apart(previous.index, tuple(hops))
        last[key] = site
    return found


def _path(plan: PlanData, start: int, end: int) -> list[tuple[str, int]]:
    """Return the shortest chain of values that leads from one step to another through a third."""
    readers: dict[str, list[int]] = {}
    for position in range(start + 1, end + 1):
        for value in plan.steps[position].inputs:
            readers.setdefault(value, []).append(position)
    paths: dict[int, list[tuple[str, int]]] = {start: []}
    pending = deque([start])
    while pending and end not in paths:
        position = pending.popleft()
        for value in plan.steps[position].outputs:
            for reader in readers.get(value, ()):
                if reader not in paths and (position, reader) != (start, end):
                    paths[reader] = [*paths[position], (value, reader)]
                    pending.append(reader)
    return paths.get(end, [])


def why_apart(overview: Overview, index: int, found: Apart | None) -> list[str]:
    """Explain, in lines of text, what keeps the subgraph at `index` apart from the previous one."""
    site = overview.sites[index]
    device = site.subgraph.device
    if found is None:
        return [f"It is the first subgraph on {device}{' in this body' if site.inside else ''}."]
    previous = f"subgraph {found.previous}, the previous one on {device}"
    if not found.path:
        if site.plan.strategy == "connected":
            cause = "The strategy 'connected' joins only along edges; 'fewest' does better."
        else:
            cause = "They are separate stages of the plan."
        return [f"No path through another device parts it from {previous}. {cause}"]
    lines = [f"It cannot merge with {previous}, since this path leaves the device between them:"]
    for writer, hop in pairwise([Hop("", found.previous), *found.path]):
        reader = _step(overview, hop.reader, detail=hop.reader != index)
        lines.append(
            f"  {_step(overview, writer.reader)} -> {hop.value!r} {site.plan.types[hop.value]} -> {reader}"
        )
    return lines


def _step(overview: Overview, step: int | str, detail: bool = False) -> str:
    if isinstance(step, str):
        return f"{overview.placements[step].op} {step!r}"
    site = overview.sites[step]
    return f"subgraph {step} on {site.subgraph.device} ({site.ops()})" if detail else f"subgraph {step}"
