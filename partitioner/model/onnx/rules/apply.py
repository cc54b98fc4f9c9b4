"""Puts the replacements of rules into an ONNX model."""

from collections.abc import Callable, Iterator, Mapping

from onnx import ModelProto, NodeProto, helper

from affinity.graph import AppliedRule, NodeOutcome, ValueType
from runtime.onnx_model import all_nodes

from ....core.model import Provenance, Rewrite
from ..inline import Inliner
from ..value_info import ValueInfo
from ..walk import Names, rename, set_nodes
from .builder import Builder, NotApplicable, Surroundings, Value, require
from .library import all_rules, rules_for
from .rule import BuiltInRule
from .text import function_of


class Rewriter(Surroundings):
    """Runs rules on the top-level nodes of one model, which it leaves as it is."""

    def offers(self, node: int) -> Iterator[Rewrite]:
        """Yield a rewrite, which is for no device yet, for each built-in rule that fits a node."""
        proto = self.proto.graph.node[node]
        for rule in rules_for(proto.domain, proto.op_type):
            try:
                self._built(rule, node, Names([*proto.input, *proto.output]).fresh)
            except NotApplicable:
                continue
            yield Rewrite(proto.name, rule=f"the rule {rule.name!r}", built_in=rule.name, bound=rule.bound)

    def apply(self, copy: ModelProto, rewrites: Mapping[str, Rewrite], provenance: Provenance) -> None:
        """Replace nodes in a copy of the model. A replacement that is not valid there is declined."""
        inliner = Inliner({}, Names.of_values(copy.graph), Names.of_nodes(copy.graph), provenance)
        nodes: list[NodeProto] = []
        for at, node in enumerate(copy.graph.node):
            if (rewrite := rewrites.get(node.name)) is None:
                nodes.append(node)
                continue
            try:
                parts = self._parts(at, node, rewrite, inliner)
            except NotApplicable as reason:
                provenance.declined[node.name] = str(reason)
                nodes.append(node)
                continue
            provenance.made[node.name] = [part.name for part in all_nodes(parts)]
            provenance.outcomes[node.name] = _outcome(node, rewrite, parts, provenance)
            nodes += parts
        set_nodes(copy.graph, nodes)

    def check_outputs(self, name: str, after: Mapping[str, ValueInfo], provenance: Provenance) -> None:
        """Decline the rewrite of a node if one of its outputs has another type or shape afterwards."""
        for value in filter(after.__contains__, self.proto.graph.node[self.graph.node_ids[name]].output):
            if not _same_result(old := self.infos[value].type, new := after[value].type):
                provenance.declined[name] = f"the replacement gives {new}, and the node gives {old}"

    def _parts(self, at: int, node: NodeProto, rewrite: Rewrite, inliner: Inliner) -> list[NodeProto]:
        if rewrite.built_in is None:
            return list(inliner.expand(node, function_of(rewrite, node, self.proto)))
        # The rule's name is in the parts' names, so that what was learnt of another rule's parts is not used.
        prefix = f"{node.name}/{rewrite.built_in}."
        parts = self._built(all_rules()[rewrite.built_in], at, lambda op: inliner.values.fresh(prefix + op))
        for part in parts:
            part.name = inliner.nodes.fresh(prefix + part.op_type)
            inliner.provenance.derive(part.name, node.name)
        return parts

    def _built(self, rule: BuiltInRule, node: int, fresh: Callable[[str], str]) -> list[NodeProto]:
        """Return the nodes that a rule writes. They write the node's own outputs."""
        proto = self.proto.graph.node[node]
        builder = Builder(self, node, fresh)
        inputs = [Value(builder, name, self.infos[name]) if name else None for name in proto.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        returned = rule.write(builder, *inputs)
        results = dict(enumerate([returned] if isinstance(returned, Value) else returned))
        names: dict[str, str] = {}
        for position, name in enumerate(proto.output):
            if (result := results.get(position)) is None:
                unused = not name or not self._is_needed(name)
                require(unused, "the replacement does not write all of the node's outputs")
            elif name and (result.name in proto.input or result.name in names):
                builder.nodes.append(helper.make_node("Identity", [result.name], [name]))
            elif name:
                names[result.name] = name
        for part in builder.nodes:
            rename(part, names)
        return builder.nodes

    def _is_needed(self, name: str) -> bool:
        value = self.graph.value_ids[name]
        return bool(self.graph.readers[value]) or value in self.graph.outputs


def _outcome(
    node: NodeProto, rewrite: Rewrite, parts: list[NodeProto], provenance: Provenance
) -> NodeOutcome:
    applied = AppliedRule(
        rewrite.built_in or rewrite.rule_name,
        float(rewrite.bound),
        provenance.origins.get(node.name, node.name),
        tuple(provenance.made[node.name]),
        rewrite.refusals,
    )
    return NodeOutcome(node.op_type, "rewritten", _reason(rewrite, parts), applied)


def _reason(rewrite: Rewrite, parts: list[NodeProto]) -> str:
    ops = list(dict.fromkeys(part.op_type for part in parts if part.op_type != "Constant")) or ["a constant"]
    accuracy = f"whose error is at most {rewrite.bound:.2g}" if rewrite.bound else "which is exact"
    return f"{rewrite.rule}, {accuracy}, puts {', '.join(ops)} in its place"


def _same_result(before: ValueType, after: ValueType) -> bool:
    """Tell whether a replacement's output has the element type and the shape that the node's had."""
    if before.dtype is None:  # No runtime knows the op, so the rule is all that defines it.
        return True
    if (before.dtype, before.kind) != (after.dtype, after.kind):
        return False
    if before.shape is None or after.shape is None:
        return before.shape is None
    sizes = zip(before.shape, after.shape, strict=False)
    return len(before.shape) == len(after.shape) and all(a == b for a, b in sizes if isinstance(a, int))
