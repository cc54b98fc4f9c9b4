"""Runs propagation, and replaces each If, Loop and Scan by plain nodes where that is safe and wanted."""

from collections import ChainMap
from collections.abc import Callable

from onnx import ModelProto, NodeProto

from affinity.graph import NodeOutcome
from runtime.onnx_model import all_nodes

from ....core.model import Provenance
from ....plumbing.text import count
from ..propagate import propagate
from ..value_info import Scope, ValueInfo
from .splice import Declined, Namer, Splice, body_of, single
from .unroll import known_trips, unroll
from .where import lower_if

MAX_NODES_FOR_ONE_LOOP = 5_000
MAX_NODES_FOR_ALL_LOOPS = 50_000


def rewrite_control_flow(
    model: ModelProto, provenance: Provenance, lower: Callable[[str], bool] = lambda name: False
) -> dict[str, ValueInfo]:
    """Run `propagate`, and resolve known conditions and unroll known loops on the way, at any depth.

    An If whose name passes `lower` becomes Where if that is safe, and so do the Ifs within it. A node that
    `provenance` lists as declined is not tried again. Returns what is known of each top-level value.
    """
    infos = propagate(model, provenance, _Rewriter(model, lower, provenance).replace)
    provenance.outcomes.pop("", None)  # This entry is for moved weights, which are not the user's nodes.
    return infos


class _Rewriter:
    def __init__(self, model: ModelProto, lower: Callable[[str], bool], record: Provenance) -> None:
        self.model, self.lower, self.record = model, lower, record
        self.namer: Namer | None = None
        self.unrolled: dict[str, int] = {}
        self.lowering = 0

    def replace(self, node: NodeProto, scope: Scope, provenance: Provenance) -> list[NodeProto] | None:
        if node.domain or node.op_type not in ("If", "Loop", "Scan") or not node.input:
            return None
        self.namer = self.namer or Namer(self.model)  # Made late: most models have no control flow.
        origins: dict[str, str] = {}  # Kept apart until the node is sure to be replaced.
        splice = Splice(self.model, self.namer, node, Provenance(ChainMap(origins, provenance.origins)))
        try:
            if node.op_type == "If" and node.input[0] and (taken := single(scope, node.input[0])) is not None:
                nodes = self._resolve(splice, bool(taken))
            elif node.name in self.record.declined:
                return None
            elif node.op_type != "If":
                nodes = self._unroll(splice, scope)
            elif node.input[0] and (self.lowering or self.lower(node.name)):
                nodes = self._lower(splice, scope)
            else:
                return None
        except Declined as reason:
            self.record.declined[node.name] = str(reason)
            return None
        provenance.origins.update(origins)
        provenance.outcomes.update(splice.provenance.outcomes)
        self.record.made[node.name] = [made.name for made in all_nodes(nodes) if made.name]
        return nodes

    def _resolve(self, splice: Splice, taken: bool) -> list[NodeProto]:
        node, outcomes = splice.owner, splice.provenance.outcomes
        chosen, dropped = ("then_branch", "else_branch") if taken else ("else_branch", "then_branch")
        results = splice.branch(body_of(node, chosen))
        for dead in all_nodes(body_of(node, dropped).node):
            outcomes[dead.name] = NodeOutcome(
                dead.op_type, "unused", f"{node.name!r} never takes its {dropped}"
            )
        reason = f"its condition is always {str(taken).lower()}, so its {chosen} takes its place"
        outcomes[node.name] = NodeOutcome("If", "resolved", reason)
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
        splice.provenance.outcomes[node.name] = NodeOutcome(node.op_type, "unrolled", reason)
        return nodes

    def _lower(self, splice: Splice, scope: Scope) -> list[NodeProto]:
        def flatten(branches: ModelProto) -> dict[str, ValueInfo]:
            self.lowering += 1
            infos = propagate(branches, splice.provenance, self.replace)
            self.lowering -= 1
            for inner in branches.graph.node:
                if reason := self.record.declined.get(inner.name):
                    raise Declined(f"{inner.name!r} ({inner.op_type}) within it has to stay, since {reason}")
            return infos

        nodes = lower_if(splice, scope, flatten)
        reason = "both branches run, and Where picks each output"
        splice.provenance.outcomes[splice.owner.name] = NodeOutcome("If", "lowered", reason)
        return nodes
