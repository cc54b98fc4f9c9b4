"""Writes the choice of what becomes half into the model's types, casts, attributes and weights."""

from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto, helper

from ..walk import Names, set_nodes
from .decide import MARK, Choice
from .halves import HalfType
from .narrow import SpillFile, narrow
from .typed_graph import FLOAT, PORT, Scope, Step, TypedGraph, Use, Value

_TYPE_ATTRIBUTES = {"Cast": "to", "EyeLike": "dtype", "DequantizeLinear": "output_dtype"}


def rewrite(
    typed_graph: TypedGraph, choice: Choice, half: HalfType, spill: SpillFile | None = None
) -> dict[str, float]:
    """Change the model of a typed graph in place, which uses the graph up. O(nodes + converted weights).

    A value that is read in both types gets one twin, in its own scope: a cast, or for a constant a copy.
    Return the constants that were clamped, each with the largest magnitude that it held.
    """
    graph = typed_graph.model.graph
    writer = _Writer(choice, half, spill, Names.of_values(graph), Names.of_nodes(graph))
    for step in typed_graph.steps:
        if step in choice.kept:
            if all(value.dtype != half.dtype for value in step.writes):  # Else it was converted before.
                _mark(step, choice.kept[step])
        elif step.writes and step.writes[0] in choice.half:
            writer.set_attributes(step)
    for value in typed_graph.values:
        if value.is_float:
            writer.convert(value)
    for scope in reversed(typed_graph.scopes):  # Inner ones first, since setting a graph's nodes copies them.
        writer.finish(scope)
    if typed_graph.model.ir_version < 4:
        _list_weights_as_inputs(typed_graph)
    return writer.clamped


def _mark(step: Step, reason: str) -> None:
    if step.op != "Cast" and all(mark.key != MARK for mark in step.node.metadata_props):
        step.node.metadata_props.add(key=MARK, value=reason)


def _list_weights_as_inputs(typed_graph: TypedGraph) -> None:
    graph = typed_graph.model.graph
    listed = {info.name for info in graph.input}
    graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in listed
    )


@dataclass
class _Writer:
    choice: Choice
    half: HalfType
    spill: SpillFile | None
    value_names: Names
    node_names: Names
    clamped: dict[str, float] = field(default_factory=dict)
    name_is_half: set[Value] = field(default_factory=set)
    """The values whose original name now stands for the half version."""
    added: dict[tuple[Scope, str | None], list[NodeProto]] = field(default_factory=dict)
    """The new nodes, by the name of the node that they follow, or by None if they come first."""

    def set_attributes(self, step: Step) -> None:
        node = step.node
        if step.op == "ConstantOfShape":
            if not node.attribute:
                node.attribute.append(helper.make_attribute("value", helper.make_tensor("", FLOAT, [1], [0])))
            self._narrow(node.attribute[0].t, node.output[0])
        elif name := _TYPE_ATTRIBUTES.get(step.op):
            stated = next((attribute for attribute in node.attribute if attribute.name == name), None)
            if stated is not None:
                stated.i = self.half.code
            elif step.op == "EyeLike":
                node.attribute.append(helper.make_attribute(name, self.half.code))

    def convert(self, value: Value) -> None:
        half, either = self.choice.half, self.choice.either
        wanted = {use in half for use in value.uses if use not in either}
        as_output = next((use in half for use in value.uses if use.step is None), None)
        if value.constant:
            written_half = wanted == {True} if as_output is None else as_output
        else:
            written_half = value in half
        names = {written_half: value.name}
        if (not written_half) in wanted:
            suffix = "fp32" if written_half else self.half.name
            names[not written_half] = self.value_names.fresh(f"{value.name}_{suffix}")
            if as_output not in (None, written_half):  # The model's output keeps its name.
                suffix = self.half.name if written_half else "fp32"
                names = {
                    written_half: self.value_names.fresh(f"{value.name}_{suffix}"),
                    not written_half: value.name,
                }
                assert value.producer is not None
                outputs = value.producer.node.output
                outputs[list(outputs).index(value.name)] = names[written_half]
            self._add_twin(value, names[written_half], names[not written_half], not written_half)
        if written_half and value.stored:
            self._narrow(value.stored, value.name)
        if names.get(True) == value.name:
            self.name_is_half.add(value)
        for use in value.uses:
            is_half = written_half if use in either else use in half
            self._point(use, names[is_half], is_half)

    def _add_twin(self, value: Value, source: str, twin: str, to_half: bool) -> None:
        if value.constant and value.stored:
            tensor = TensorProto()
            tensor.CopyFrom(value.stored)
            tensor.name = twin
            if to_half:
                self._narrow(tensor, value.name)
            if value.scope.holder is None:
                value.scope.graph.initializer.append(tensor)
                return
            node = helper.make_node("Constant", [], [twin], value=tensor)
        else:
            node = helper.make_node("Cast", [source], [twin], to=self.half.code if to_half else FLOAT)
        node.name = self.node_names.fresh(f"{value.name}_to_{self.half.name if to_half else 'fp32'}")
        producer = value.producer
        inside = producer is None or value.scope.holder is (
            producer.holder if producer.op == PORT else producer
        )
        after = None if inside or producer is None else producer.node.name
        self.added.setdefault((value.scope, after), []).append(node)

    def _narrow(self, tensor: TensorProto, name: str) -> None:
        if excess := narrow(tensor, self.half, self.spill):
            self.clamped[name] = excess

    def _point(self, use: Use, name: str, is_half: bool) -> None:
        if isinstance(use.place, NodeProto):
            use.place.input[use.position] = name
        else:
            output = use.place.output[use.position]
            output.name = name
            if is_half and output.type.tensor_type.elem_type == FLOAT:
                output.type.tensor_type.elem_type = self.half.code

    def finish(self, scope: Scope) -> None:
        graph = scope.graph
        for info in (*graph.input, *graph.value_info):
            if scope.values.get(info.name) in self.name_is_half and info.type.tensor_type.elem_type == FLOAT:
                info.type.tensor_type.elem_type = self.half.code
        nodes = self.added.get((scope, None), [])
        for node in graph.node:
            nodes += [node, *self.added.get((scope, node.name), ())]
        if len(nodes) > len(graph.node):
            set_nodes(graph, nodes)
