"""Claims are the records of what devices take. Each node's verdict is derived from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from .graph import Graph
from .verdict import FOUND_BY_TRYING, Cause, Decision, Verdict

_COPIED = Verdict(True, "it is fed by constants alone, and goes with its readers")
_UNASKED = Verdict(True, "it was not asked, since every node is pinned")


@dataclass(frozen=True, slots=True)
class Claim:
    """A device's verdict on some nodes. Claims are appended to a list, and never changed.

    A later claim overrules an earlier one, but only the cause `SUPPORT` can turn a refusal into an
    acceptance. A claim with the cause `PRECISION` adds to the verdict and does not replace it.
    """

    device: str
    nodes: tuple[str, ...]
    verdict: Verdict
    together: bool = False
    """The claim holds only while its nodes are in one subgraph on the device. Else it is about each alone."""
    approximate: bool = False
    """The device computes these nodes by a coarse approximation, which a tolerance has to measure."""
    from_trial: bool = False
    """The device gave this answer when it compiled a subgraph, so asking about single nodes keeps it."""


@dataclass(frozen=True, slots=True)
class JointClaim:
    """A claim on nodes that stay together, which is in force and lets its device take more nodes."""

    claim: Claim
    nodes: tuple[int, ...]
    dependent: tuple[int, ...]
    """The nodes that the device refuses on their own."""

    def is_used(self, decisions: Mapping[int, Decision]) -> bool:
        """Tell whether some node is on the device only thanks to this claim."""
        return any(decisions[node].device == self.claim.device for node in self.dependent)


@dataclass(frozen=True)
class Support:
    """What follows from a list of claims."""

    verdicts: Sequence[Sequence[Verdict]]
    """For each device by priority, its verdict on each node of the graph."""
    joint: Sequence[JointClaim] = ()


def claims_on_each(device: str, graph: Graph, verdicts: Mapping[int, Verdict]) -> list[Claim]:
    """Return one claim for each distinct verdict, which holds for each of its nodes alone."""
    names: dict[Verdict, list[str]] = {}
    for node, verdict in verdicts.items():
        names.setdefault(verdict, []).append(graph.names[node])
    return [Claim(device, tuple(nodes), verdict) for verdict, nodes in names.items()]


def derive_support(
    graph: Graph, devices: Sequence[str], claims: Sequence[Claim], parted: Collection[Claim] = ()
) -> Support:
    """Derive each device's verdict on each node, in time linear in the claims' nodes.

    `parted` are joint claims whose nodes a plan could not keep together, and which are therefore not used.
    Nodes that are no longer in the graph are passed over.
    """
    joint: list[JointClaim] = []
    columns = []
    for device in devices:
        unused = {claim.nodes for claim in parted if claim.device == device}
        columns.append(_verdicts(graph, [c for c in claims if c.device == device], unused, joint))
    return Support(columns, joint)


def _verdicts(
    graph: Graph, claims: Sequence[Claim], parted: Collection[tuple[str, ...]], joint: list[JointClaim]
) -> list[Verdict]:
    """Replay the claims of one device, and append those of its joint claims that matter to `joint`."""
    column, ids = [_COPIED if copied else _UNASKED for copied in graph.copied], graph.node_ids
    last_refusal = {
        name: at for at, claim in enumerate(claims) if not claim.verdict.accepted for name in claim.nodes
    }
    only_together: set[int] = set()
    precision: dict[int, Verdict] = {}
    for at, claim in enumerate(claims):
        verdict, nodes = claim.verdict, [ids[name] for name in claim.nodes if name in ids]
        if claim.together and any(name not in ids or last_refusal.get(name, -1) > at for name in claim.nodes):
            continue
        if claim.together and claim.nodes in parted:
            for node in nodes if verdict.cause is Cause.SUPPORT else ():
                column[node] = _when_parted(column[node], claim)
        elif verdict.cause is Cause.PRECISION:
            precision.update(dict.fromkeys(nodes, verdict))
        elif claim.together:
            if dependent := tuple(n for n in nodes if not column[n].accepted or n in only_together):
                joint.append(JointClaim(claim, tuple(nodes), dependent))
                only_together.update(dependent)
                for node in dependent:
                    column[node] = verdict
        else:
            overrules = verdict.cause is Cause.SUPPORT or not verdict.accepted
            for node in nodes:
                if overrules or column[node].accepted:
                    column[node] = verdict
    with_precision = cache(_with_precision)
    for node, note in precision.items():
        column[node] = with_precision(column[node], note)
    return column


def _when_parted(alone: Verdict, claim: Claim) -> Verdict:
    if alone.accepted:
        return alone
    nodes = ", ".join(map(repr, claim.nodes))
    return replace(alone, reason=f"{alone.reason}; it takes it only while {nodes} stay together")


def _with_precision(verdict: Verdict, note: Verdict) -> Verdict:
    if not verdict.accepted or verdict.cause in FOUND_BY_TRYING:
        return verdict
    return replace(verdict, reason=f"{verdict.reason}, {note.reason}", half=note.half)
