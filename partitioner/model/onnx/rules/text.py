"""Reads the replacement of a rule that a user or a backend wrote as ONNX text."""

from onnx import FunctionProto, ModelProto, NodeProto, checker, parser

from runtime.messages import plain_words
from runtime.onnx_model import all_nodes, opsets

from ....core.errors import DeviceError
from ....core.model import Rewrite
from .builder import NotApplicable, require


def function_of(rewrite: Rewrite, node: NodeProto, model: ModelProto) -> FunctionProto:
    """Return the replacement as a function for `node` to call, or raise `NotApplicable`."""
    try:
        function = parser.parse_function(f'<domain: "rule"> rule {rewrite.replacement}')
    except parser.ParseError as error:
        words = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise DeviceError(
            f"The replacement of {rewrite.rule} is not ONNX text: {plain_words(words)} "
            "Write it as '(x) => (y) { y = Neg(x) }'."
        ) from None
    function.opset_import.extend(model.opset_import)
    for inner in all_nodes(function.node):
        inner.name = inner.op_type
    _check(function, node, model)
    del node.input[len(function.input) :], node.output[len(function.output) :]
    return function


def _check(function: FunctionProto, node: NodeProto, model: ModelProto) -> None:
    beyond = [*node.input[len(function.input) :], *node.output[len(function.output) :]]
    require(not any(beyond), "the node has more inputs or outputs than the replacement")
    written = {*function.input, *(name for inner in function.node for name in inner.output)}
    require(set(function.output) <= written, "the replacement does not write all of its outputs")
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = max(model.ir_version, 8), opsets(model)
    try:
        checker.check_function(function, context)
    except checker.ValidationError as error:
        raise NotApplicable(f"the replacement is not valid in this model: {plain_words(error)}") from None
