"""Propagation with each If, Loop and Scan replaced by plain nodes wherever that is safe and wanted."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto

from ...formats.onnx.walk import all_nodes
from ...graph import Fate
from ...text import count
from ..facts import Fact, Scope
from ..inline import History
from ..propagate import propagate
from .splice import Declined, Namer, Splice, body_of, single
from .unroll import known_trips, unroll
from .where import lower_if

MAX_NODES_FOR_ONE_LOOP = 5_000
MAX_NODES_FOR_ALL_LOOPS = 50_000


@dataclass
class Outcome:
    """What a rewrite found and did."""

    facts: dict[str, Fact] = field(default_factory=dict)
    """Of the top-level values."""
    made: dict[str, list[str]] = field(default_factory=dict)
    """For each node that was replaced, the nodes, at any depth, that took its place."""
    declined: dict[str, str] = field(default_factory=dict)
    """For each node that was tried and stays, why."""

    def descendants(self, name: str) -> list[str]:
        """The nodes that took the place of `name`, those that took theirs, and so on."""
        found = dict.fromkeys(self.made.get(name, ()))
        pending = list(found)
        while pending:
            fresh = [made for made in self.made.get(pending.pop(), ()) if made not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
        return list(found)


def rewrite_control_flow(
    model: ModelProto,
    history: History,
    lower: Callable[[str], bool] = lambda name: False,
    keep: Mapping[str, str] | None = None,
) -> Outcome:
    """`propagate`, with known conditions resolved and known loops unrolled, at any depth.

    An If whose name passes `lower` becomes Where if that is safe, and so do the Ifs within it. Nodes in
    `keep`, which gives the reason for each, are neither unrolled nor lowered.
    """
    rewriter = _Rewriter(model, lower, Outcome(declined=dict(keep or {})))
    rewriter.outcome.facts = propagate(model, history, rewriter.replace)
    history.fates.pop("", None)  # Weights that were moved, which are no nodes of the user's.
    return rewriter.outcome


class _Rewriter:
    def __init__(self, model: ModelProto, lower: Callable[[str], bool], outcome: Outcome) -> None:
        self.model, self.lower, self.outcome = model, lower, outcome
        self.namer: Namer | None = None
        self.unrolled: dict[str, int] = {}
        self.lowering = 0

    def replace(self, node: NodeProto, scope: Scope, history: History) -> list[NodeProto] | None:
        if node.domain or node.op_type not in ("If", "Loop", "Scan") or not node.input:
            return None
        self.namer = self.namer or Namer(self.model)  # Not before: most models hold no control flow.
        origins: dict[str, str] = {}  # Kept apart until the node is sure to be replaced.
        splice = Splice(self.model, self.namer, node, History(ChainMap(origins, history.origins)))
        try:
            if node.op_type == "If" and node.input[0] and (taken := single(scope, node.input[0])) is not None:
                nodes = self._resolve(splice, bool(taken))
            elif node.name in self.outcome.declined:
                return None
            elif node.op_type != "If":
                nodes = self._unroll(splice, scope)
            elif node.input[0] and (self.lowering or self.lower(node.name)):
                nodes = self._lower(splice, scope)
            else:
                return None
        except Declined as reason:
            self.outcome.declined[node.name] = str(reason)
            return None
        history.origins.update(origins)
        history.fates.update(splice.history.fates)
        self.outcome.made[node.name] = [made.name for made in all_nodes(nodes) if made.name]
        return nodes

    def _resolve(self, splice: Splice, taken: bool) -> list[NodeProto]:
        node, fates = splice.owner, splice.history.fates
        chosen, dropped = ("then_branch", "else_branch") if taken else ("else_branch", "then_branch")
        results = splice.branch(body_of(node, chosen))
        for dead in all_nodes(body_of(node, dropped).node):
            fates[dead.name] = Fate(dead.op_type, "unused", f"{node.name!r} never takes its {dropped}")
        reason = f"its condition is always {str(taken).lower()}, so its {chosen} takes its place"
        fates[node.name] = Fate("If", "resolved", reason)
        return splice.finish(results)

    def _unroll(self, splice: Splice, scope: Scope) -> list[NodeProto]:
        node = splice.owner
        trips = known_trips(splice, scope)
        size = trips * sum(inner.op_type != "Constant" for inner in all_nodes(body_of(node, "body").node))
        if size > MAX_NODES_FOR_ONE_LOOP:
            raise Declined(
                f"its {trips} trips make {size:,} nodes, over the limit of {MAX_NODES_FOR_ONE_LOOP:,}"
            )
        if size + sum(self.unrolled.values()) - self.unrolled.get(node.name, 0) > MAX_NODES_FOR_ALL_LOOPS:
            raise Declined(f"the model's loops would make over {MAX_NODES_FOR_ALL_LOOPS:,} nodes in all")
        nodes = unroll(splice, trips)
        self.unrolled[node.name] = size
        reason = f"it always makes {count(trips, 'trip')}, so a copy of its body stands for each"
        splice.history.fates[node.name] = Fate(node.op_type, "unrolled", reason)
        return nodes

    def _lower(self, splice: Splice, scope: Scope) -> list[NodeProto]:
        def flatten(branches: ModelProto) -> dict[str, Fact]:
            self.lowering += 1
            facts = propagate(branches, splice.history, self.replace)
            self.lowering -= 1
            for inner in branches.graph.node:
                if reason := self.outcome.declined.get(inner.name):
                    raise Declined(f"{inner.name!r} ({inner.op_type}) within it has to stay, since {reason}")
            return facts

        nodes = lower_if(splice, scope, flatten)
        reason = "both branches run, and Where picks each output"
        splice.history.fates[splice.owner.name] = Fate("If", "lowered", reason)
        return nodes
