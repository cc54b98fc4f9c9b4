"""Replaces the calls of local functions by the functions' nodes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from affinity.graph import NodeOutcome
from runtime.onnx_model import all_graphs, all_nodes, bodies, opsets

from ...core.errors import ModelError
from ...core.model import Provenance
from ...plumbing.text import listing
from .load import MAX_NESTING
from .walk import Names, defined_names, rename, rename_in_graph, set_nodes

MAX_CALL_DEPTH = 100
MAX_NODES = 2_000_000
"""The most nodes that a model may have after inlining."""

FunctionKey = tuple[str, str, str]


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def callee(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def inline_functions(model: ModelProto) -> Provenance:
    """Inline every call in `model`, in place. A node `n` of a call `c` is named `c/n`. O(result).

    Recursion and a result beyond the limits are refused before anything is expanded.
    """
    provenance = Provenance()
    if functions := local_functions(model):
        size = expanded_size(model.graph.node, functions)
        if size > MAX_NODES:
            raise ModelError(
                f"The model has {size:,} nodes once its functions are inlined, over the limit of "
                f"{MAX_NODES:,}. Express repetition with a Loop."
            )
        values, nodes = Names.of_values(model.graph), Names.of_nodes(model.graph)
        Inliner(functions, values, nodes, provenance).inline(model.graph, 0)
        imported = opsets(model)
        for function in functions.values():
            for entry in function.opset_import:
                if entry.domain not in imported:
                    imported[entry.domain] = entry.version
                    model.opset_import.append(entry)
        if "" not in imported:
            model.opset_import.append(helper.make_opsetid("", 18))
        del model.functions[:]
    return provenance


def expanded_size(nodes: Iterable[NodeProto], functions: Mapping[FunctionKey, FunctionProto]) -> int:
    """Count the nodes after inlining, and visit each function once. Raise `ModelError` for recursion."""
    return _size(nodes, functions, {}, ())


def _size(
    nodes: Iterable[NodeProto],
    functions: Mapping[FunctionKey, FunctionProto],
    sizes: dict[FunctionKey, int],
    callers: tuple[FunctionKey, ...],
) -> int:
    """Count nodes, and calls too, since each call is work even if its function is empty."""
    total = 0
    for key in map(callee, all_nodes(nodes)):
        if key in callers:
            ring = [name for _, name, _ in (*callers[callers.index(key) :], key)]
            raise ModelError(f"Function {key[1]!r} is recursive: {listing(ring)}. Use a Loop instead.")
        if key in functions and key not in sizes:
            if len(callers) >= MAX_CALL_DEPTH:
                raise ModelError(
                    f"Function {key[1]!r} is called over {MAX_CALL_DEPTH} functions deep. Flatten the model."
                )
            sizes[key] = _size(functions[key].node, functions, sizes, (*callers, key))
        total += 1 + sizes.get(key, 0)
    return total


@dataclass
class Inliner:
    """Replaces calls by the nodes of their functions, under names that the model does not have yet."""

    functions: Mapping[FunctionKey, FunctionProto]
    values: Names
    nodes: Names
    provenance: Provenance

    def inline(self, graph: GraphProto, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"Body {graph.name!r} is nested over {MAX_NESTING} deep. Flatten the model.")
        done = []
        pending = list(graph.node)[::-1]
        while pending:
            node = pending.pop()
            if function := self.functions.get(callee(node)):
                pending.extend(list(self.expand(node, function))[::-1])
                continue
            for body in bodies(node):
                self.inline(body, depth + 1)
            done.append(node)
        set_nodes(graph, done)

    def expand(self, call: NodeProto, function: FunctionProto) -> Iterator[NodeProto]:
        """Yield the nodes that take the place of one call."""
        self.provenance.outcomes[call.name] = NodeOutcome(
            call.op_type, "inlined", f"it calls the function {function.name!r}, whose nodes take its place"
        )
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ModelError(
                f"Node {call.name!r} has more inputs or outputs than its function {function.name!r}. "
                "Export the model again."
            )
        body = GraphProto(node=function.node)
        for inner in all_graphs(body):  # Fresh names at every depth, so that no body hides an argument.
            if inner is not body:
                rename_in_graph(inner, {name: self._value(call, name) for name in defined_names(inner)})
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
        aliases = []
        for formal, actual in zip(function.output, call.output, strict=False):
            if actual and formal in names:
                aliases.append(helper.make_node("Identity", [names[formal]], [actual], name=formal))
            elif actual:
                names[formal] = actual
        names.update({name: self._value(call, name) for name in defined_names(body) if name not in names})
        for node in body.node:
            rename(node, names)
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        for node in list(all_nodes(body.node)):
            _bind(node, arguments)
        for node in all_nodes([*body.node, *aliases]):
            node.name = self.nodes.fresh(f"{call.name}/{node.name}")
            self.provenance.derive(node.name, call.name)
        yield from body.node
        yield from aliases

    def _value(self, call: NodeProto, name: str) -> str:
        return self.values.fresh(f"{call.name}/{name}")


def _bind(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> None:
    """Give each attribute that refers to one of the function's its value in this call, or drop it."""
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        if attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[index]
