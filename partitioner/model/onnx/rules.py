"""Applies the replacements of rewrite rules to an ONNX model."""

from collections.abc import Mapping

from onnx import FunctionProto, ModelProto, NodeProto, checker, parser

from affinity.graph import NodeOutcome, ValueType
from runtime.messages import plain_words
from runtime.onnx_model import all_nodes, opsets

from ...core.errors import DeviceError
from ...core.model import Provenance, Rewrite
from .inline import Inliner
from .walk import Names, set_nodes


def apply_rules(model: ModelProto, rewrites: Mapping[str, Rewrite], provenance: Provenance) -> None:
    """Replace top-level nodes in place. A replacement that is not valid in this model is declined."""
    inliner = Inliner({}, Names.of_values(model.graph), Names.of_nodes(model.graph), provenance)
    nodes: list[NodeProto] = []
    for node in model.graph.node:
        parts = [node]
        if rewrite := rewrites.get(node.name):
            function = _parse(rewrite, model)
            if fault := _fault(function, node, model):
                provenance.declined[node.name] = fault
            else:
                parts = list(inliner.expand(node, function))
                provenance.made[node.name] = [part.name for part in all_nodes(parts)]
                reason = f"{rewrite.rule} puts {', '.join(part.op_type for part in parts)} in its place"
                provenance.outcomes[node.name] = NodeOutcome(node.op_type, "rewritten", reason)
        nodes += parts
    set_nodes(model.graph, nodes)


def same_result(before: ValueType, after: ValueType) -> bool:
    """Tell whether a replacement's output has the element type and the shape that the node's had."""
    if before.dtype is None:  # No runtime knows the op, so the rule is all that defines it.
        return True
    if (before.dtype, before.kind) != (after.dtype, after.kind):
        return False
    if before.shape is None or after.shape is None:
        return before.shape is None
    sizes = zip(before.shape, after.shape, strict=False)
    return len(before.shape) == len(after.shape) and all(a == b for a, b in sizes if isinstance(a, int))


def _parse(rewrite: Rewrite, model: ModelProto) -> FunctionProto:
    try:
        function = parser.parse_function(f'<domain: "rule"> rule {rewrite.replacement}')
    except parser.ParseError as error:
        raise DeviceError(
            f"The replacement of {rewrite.rule} is not ONNX text: {plain_words(error)} "
            "Write it as '(x) => (y) { y = Neg(x) }'."
        ) from None
    function.opset_import.extend(model.opset_import)
    for node in all_nodes(function.node):
        node.name = node.op_type
    return function


def _fault(function: FunctionProto, node: NodeProto, model: ModelProto) -> str | None:
    if any(node.input[len(function.input) :]) or any(node.output[len(function.output) :]):
        return "the node has more inputs or outputs than the replacement"
    if not set(function.output) <= {*function.input, *(name for n in function.node for name in n.output)}:
        return "the replacement does not write all of its outputs"
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = max(model.ir_version, 8), opsets(model)
    try:
        checker.check_function(function, context)
    except checker.ValidationError as error:
        return f"the replacement is not valid in this model: {plain_words(error)}"
    del node.input[len(function.input) :], node.output[len(function.output) :]
    return None
