"""Holds the rules that put ONNX's own definition of an op in the place of a node."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper, numpy_helper

from affinity.graph import RANDOM_OPS

from ...infer import schema_of
from ...propagate import constant_tensor
from ...weights import tensor_array
from ..builder import Builder, NotApplicable, Value, require
from ..rule import ANY_OP, rule
from .formulas import axis_of, magnitude, reduced

INEXACT = {
    **dict.fromkeys(("Celu", "Elu", "Selu"), "the function takes 1 from an exponential, which cancels"),
    **dict.fromkeys(("ReduceLogSumExp", "Softplus"), "the function's exponentials overflow"),
    **dict.fromkeys(("ReduceL2", "RMSNormalization"), "the function's squares overflow in half precision"),
    **dict.fromkeys(
        ("GroupNormalization", "LayerNormalization", "MeanVarianceNormalization"),
        "the function's variance is a difference of squares, which cancels",
    ),
}
"""The ops whose function does not give the op's result for every input, and why not."""

Scope = dict[str, Value | None]


@rule("MeanVarianceNormalization")
def mean_variance_norm_as_arithmetic(g: Builder, x: Value) -> Value:
    """Write MeanVarianceNormalization as ONNX does, but with the mean taken away before squaring."""
    require(g.opset >= 9 and g.attributes["axes"])
    axes = [axis_of(x, axis) for axis in g.attributes["axes"]]
    centred = x - reduced(g, "ReduceMean", x, axes)
    divisor = magnitude(g, centred, axes)
    scaled = centred / divisor
    return scaled / (g.Sqrt(reduced(g, "ReduceMean", scaled * scaled, axes)) + 1e-9 / divisor)


@rule(ANY_OP)
def function_body(g: Builder, *inputs: Value | None) -> list[Value | None]:
    """Write an op that ONNX defines by a function as the nodes of that function."""
    schema: Any = schema_of("", g.node.op, g.opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise NotApplicable("ONNX does not define the op by a function")
    require(g.node.op not in INEXACT, INEXACT.get(g.node.op, ""))
    require(g.node.op not in RANDOM_OPS, "the op is random")
    bounded = (
        g.node.op != "Clip" or (len(inputs) == 3 and all(inputs)) or not (inputs[0] and inputs[0].is_float)
    )
    require(bounded, "the function lets an infinity pass where Clip lacks a bound")
    require(g.opset >= 8, "the functions need ops that broadcast")
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    arguments = defaults | {each.name: each for each in g.proto.attribute}
    for version, function in _functions(g, schema, inputs):
        scope: Scope = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        with suppress(NotApplicable):
            _Body(g, version, arguments).write(function.node, scope)
            return [scope.get(name) for name in function.output]
        g.nodes.clear()
    raise NotApplicable(f"the op's function cannot be written in opset {g.opset}")


def _functions(
    g: Builder, schema: Any, inputs: Iterable[Value | None]
) -> Iterator[tuple[int, FunctionProto]]:
    """Yield each function of the op with its opset: first those that the model's includes, newest first."""
    fixed, by_context = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    types = [(value.info.proto if value else TypeProto()).SerializeToString() for value in inputs]
    types += [b""] * (len(g.proto.input) - len(types))
    for version in sorted({*fixed, *by_context}, key=lambda each: (each > g.opset, abs(each - g.opset))):
        if version in fixed:
            data = schema.get_function_with_opset_version(version)
        else:
            try:
                node = g.proto.SerializeToString()
                data = schema.get_context_dependent_function_with_opset_version(version, node, types)
            except (RuntimeError, ValueError, IndexError, defs.SchemaError):
                continue
        if (function := FunctionProto.FromString(data)).node:
            yield version, function


class _Body:
    """Writes the nodes of a function, which has an opset of its own, in the model's opset."""

    def __init__(self, g: Builder, version: int, arguments: Mapping[str, AttributeProto]) -> None:
        self._g, self._version, self._arguments = g, version, arguments

    def write(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        """Write the nodes, and add their outputs to `scope`."""
        for node in nodes:
            require(not node.domain, "the function leaves the standard domain")
            results = self._results(self._bound(node), [scope.get(name) for name in node.input], scope)
            scope.update(pair for pair in zip(node.output, results, strict=True) if pair[0])

    def _bound(self, node: NodeProto) -> NodeProto:
        """Return the node with the op's own attributes in the place of references to them."""
        bound = NodeProto(op_type=node.op_type, output=node.output)
        for attribute in node.attribute:
            given = self._arguments[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if given.type != AttributeProto.UNDEFINED:
                bound.attribute.append(given)
                bound.attribute[-1].name = attribute.name
        return bound

    def _results(self, node: NodeProto, inputs: list[Any], scope: Scope) -> list[Value | None]:
        g, op = self._g, node.op_type
        named = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if op == "Constant":
            return [g.constant(tensor_array(constant_tensor(node)))]
        if op == "Identity":
            return inputs
        if op == "CastLike" or (op == "Cast" and len(named) == 1):
            to = inputs[1].dtype if op == "CastLike" else helper.tensor_dtype_to_np_dtype(named["to"]).name
            return [inputs[0].cast(to)]
        if op == "If":
            branch = named["then_branch" if inputs[0].content.item() else "else_branch"]
            inner = scope | {
                each.name: g.constant(numpy_helper.to_array(each)) for each in branch.initializer
            }
            self.write(branch.node, inner)
            return [inner[value.name] for value in branch.output]
        require(not any(attribute.HasField("g") for attribute in node.attribute), "the function has a loop")
        theirs, ours = schema_of("", op, self._version), schema_of("", op, g.opset)
        if theirs and ours:  # An input of one opset may be an attribute in another, as `axes` is.
            for at, formal in enumerate(theirs.inputs[: len(inputs)]):
                if formal.name in ours.attributes:
                    named[formal.name], inputs[at] = inputs[at], None
        return g.op(op, *inputs, outputs=len(node.output), **named)
