"""Groups the nodes that are not on the first device by the reason for that."""

import re
from collections import Counter
from dataclasses import dataclass, field

from affinity import Cause

from ..core.plan import Placement, PlanData
from ..plumbing.text import count
from .rewrites import Rewrites

_SHAPE = re.compile(r"(?<=\w)\[[^\]]*\]")


@dataclass
class Refused:
    """Nodes of one op that a device refused for one reason, and that went to a later device."""

    device: str
    op: str
    label: str
    """The op, and for the parts of rewritten nodes also the user's op, as in `Tanh in Gelu`."""
    cause: Cause
    reason: str
    """The reason for the first node. Those for the others differ at most in names and shapes."""
    nodes: list[str] = field(default_factory=list)


@dataclass
class Moved:
    """Nodes that an earlier device accepts, and that went to `device` for another cause, such as a pin."""

    device: str
    cause: Cause
    reason: str
    nodes: list[str] = field(default_factory=list)


def refused_groups(plan: PlanData) -> list[Refused]:
    """Return the groups of refused nodes, largest first. A node that two devices refused is in two groups."""
    groups: dict[tuple[str, ...], Refused] = {}
    rewrites = Rewrites(plan)
    for part in plan.walk():
        for name, placement in part.placements.items():
            for device, verdict in zip(
                part.devices, placement.verdicts[: _rank(part, placement)], strict=False
            ):
                if not verdict.accepted or verdict.last_resort:
                    gist = _SHAPE.sub("", verdict.reason.replace(repr(name), ""))
                    key = (device.name, placement.op, rewrites.label(name, placement.op), verdict.cause)
                    groups.setdefault((*key, gist), Refused(*key, verdict.reason)).nodes.append(name)
    return sorted(groups.values(), key=lambda group: -len(group.nodes))


def moved_groups(plan: PlanData) -> list[Moved]:
    """Return the groups of moved nodes, largest first: one for each pin, or else each device and cause."""
    groups: dict[tuple[str, ...], Moved] = {}
    for part in plan.walk():
        for name, placement in part.placements.items():
            decision = placement.decision
            if any(v.accepted and not v.last_resort for v in placement.verdicts[: _rank(part, placement)]):
                key = (
                    decision.device,
                    decision.cause,
                    decision.reason if decision.cause is Cause.PIN else "",
                )
                groups.setdefault(key, Moved(*key[:2], decision.reason)).nodes.append(name)
    return sorted(groups.values(), key=lambda group: -len(group.nodes))


def remark_on(plan: PlanData, node: str) -> str:
    """Return why a node at any depth was not rewritten, lowered or driven, or nothing if none was tried."""
    return next((" ".join(part.remarks[node].split()) for part in plan.walk() if node in part.remarks), "")


def why_idle(plan: PlanData, device: str) -> str:
    """Explain why a device got no node. A rewritten node counts once."""
    refusals: Counter[str] = Counter()
    winners: Counter[tuple[str, str]] = Counter()
    rewrites = Rewrites(plan)
    for part in plan.walk():
        rank = [other.name for other in part.devices].index(device)
        for placement in {rewrites.source(name): each for name, each in part.placements.items()}.values():
            verdict, decision = placement.verdicts[rank], placement.decision
            if _rank(part, placement) < rank:
                winners[decision.device, ""] += 1
            elif verdict.accepted:
                winners[decision.device, decision.cause] += 1
            else:
                refusals[verdict.reason] += 1
    causes = [
        f"{count(nodes, 'node')} went to {winner} by {cause}"
        if cause
        else f"{winner} comes earlier and took {count(nodes, 'node')}"
        for (winner, cause), nodes in winners.most_common(2)
    ]
    if refusals:
        mostly = "" if len(refusals) == 1 else "most often: "
        causes.insert(
            0, f"it refused {count(refusals.total(), 'node')} ({mostly}{refusals.most_common(1)[0][0]})"
        )
    return "; ".join(causes) or "the model computes nothing from its inputs"


def _rank(plan: PlanData, placement: Placement) -> int:
    """Return how many devices come before the node's own. If it has none, all of them do."""
    ranks = (rank for rank, device in enumerate(plan.devices) if device.name == placement.decision.device)
    return next(ranks, len(plan.devices))
