"""Finds the refusals that cost the most subgraphs, by planning again as if each group were accepted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from affinity import Cause, Verdict

from ..core.errors import PartitionerError
from ..core.plan import PlanData
from ..core.problem import HOST, Problem
from ..planning.solve import arrange
from ..plumbing import progress
from ..plumbing.text import count
from .fallbacks import Refused, refused_groups, remark_on

MOST_TRIED = 25
"""Only this many groups are tried, the largest first. Each takes linear time."""
_SUPPOSED = Verdict(True, "supposed")


@dataclass(frozen=True)
class Blocker:
    """A group of nodes that a device refuses for one reason, with the subgraphs that this costs."""

    label: str
    """The op with its telling attributes, such as `Pad (mode=reflect)`."""
    device: str
    cause: Cause
    reason: str
    nodes: Sequence[str]
    before: int
    after: int | None
    """The number of subgraphs if the device accepted these nodes, or None if that is not known."""
    remark: str = ""
    """Why the first of these nodes was not rewritten, lowered or driven, if that was tried."""

    def __str__(self) -> str:
        line = f"{self.label}, {count(len(self.nodes), 'node')} on {self.device}"
        return (
            line
            if self.after is None
            else f"{line}: {count(self.before, 'subgraph')} would become {self.after:,}"
        )


def blockers(plan: PlanData) -> list[Blocker]:
    """Return a plan's blockers, sorted by the most subgraphs saved and then by the most nodes."""
    groups, found, before = refused_groups(plan), [], len(plan.subgraphs)
    for number, group in enumerate(groups):
        progress.report("Ranking blockers", number, len(groups))
        after = _supposing(plan, group) if plan.steps and number < MOST_TRIED else None
        label, remark = _label(plan, group), remark_on(plan, group.nodes[0])
        found.append(
            Blocker(label, group.device, group.cause, group.reason, group.nodes, before, after, remark)
        )
    return sorted(
        found, key=lambda blocker: (before if blocker.after is None else blocker.after, -len(blocker.nodes))
    )


def _supposing(plan: PlanData, group: Refused) -> int | None:
    total = len(plan.subgraphs)
    for part in plan.walk():
        ids = part.graph.node_ids
        if nodes := [
            ids[name]
            for name in group.nodes
            if name in part.placements and ids[name] not in part.problem.bodies
        ]:
            try:
                after = _subgraphs(part.problem.with_verdict(group.device, nodes, _SUPPOSED))
            except PartitionerError:
                return None
            total += after - sum(hasattr(step, "device") for step in part.steps)
    return total


def _subgraphs(problem: Problem) -> int:
    assignment, collected = arrange(problem, refine=False)
    return sum(assignment.decisions[nodes[0]].device != HOST for nodes in collected.subgraphs)


def _label(plan: PlanData, group: Refused) -> str:
    """Return the op, with the attributes that set these nodes apart from those that the device accepts."""
    part = next(part for part in plan.walk() if group.nodes[0] in part.placements)
    graph, verdicts = part.graph, part.problem.verdicts(group.device)
    own = [graph.attributes(graph.node_ids[name]) for name in group.nodes[:20] if name in part.placements]
    taken = [node for node in graph.placed if graph.ops[node] == group.op and verdicts[node].accepted][:20]
    others = [graph.attributes(node) for node in taken]
    target = part.problem.target(group.device)
    limited = target.limits.limited_attributes(group.op) if group.cause is Cause.PROFILE else []
    if group.cause is Cause.DEFECT:
        first = graph.node(graph.node_ids[group.nodes[0]])
        shown = (each for each in target.capabilities.defects if group.op in each.ops and each.matches(first))
        limited = [name for defect in shown for name in (*defect.equal, *defect.unequal)]
    telling = [
        f"{key}={value}"
        for key, value in own[0].items()
        if all(each.get(key) == value for each in own)
        and (key.lower() in limited or (others and all(each.get(key) != value for each in others)))
    ]
    return f"{group.label} ({', '.join(telling[:3])})" if telling else group.label
