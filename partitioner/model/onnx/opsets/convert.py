"""Writes the nodes of a model for another opset. Each stays one node with its name, or is an obstacle.

onnx's own converter is not used. It gives up on a whole model for one node, has no way down from most new
opsets, adds nodes without names, and changes the meaning of some, such as Hardmax and Resize.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, checker, defs, helper, numpy_helper

from runtime.onnx_model import bodies, opsets

from ..infer import Inference, schema_of
from ..value_info import NOTHING, ValueInfo
from ..walk import Names, set_nodes
from .versions import keeps_meaning, versions_between

_INPUT_FOR = {"value": "constant_value", "k": "K"}
"""The attributes that got another name when they became inputs."""
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


class _Obstacle(Exception):
    """Raised for a node that the other opset cannot express."""


@dataclass
class _Draft:
    """A node on its way to another opset."""

    op: str
    inputs: list[str]
    attributes: dict[str, AttributeProto]
    known: list[ValueInfo]
    """What is known of each of the node's original inputs."""
    results: list[ValueInfo]

    def attribute(self, name: str, default: Any = None) -> Any:
        return helper.get_attribute_value(self.attributes[name]) if name in self.attributes else default


class Converter:
    """Converts the nodes of one folded model, which it leaves as it is."""

    def __init__(self, model: ModelProto, infos: Mapping[str, ValueInfo], opset: int) -> None:
        self._model, self._infos, self._old, self._new = model, infos, opsets(model).get("", opset), opset
        self._header = ModelProto(opset_import=model.opset_import)
        self._header.ir_version = max(
            model.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        )
        for entry in self._header.opset_import:
            entry.version = entry.version if entry.domain else opset
        self._inference, self._names = Inference(self._header), Names.of_values(model.graph)
        self._context = checker.C.CheckerContext()
        self._context.ir_version, self._context.opset_imports = self._header.ir_version, opsets(self._header)

    def obstacles(self) -> list[int]:
        """Return the top-level nodes that would not keep their exact meaning."""
        return [at for at, node in enumerate(self._model.graph.node) if not self._converts(node)]

    def convert(self, copy: ModelProto) -> None:
        """Move a copy of the model, which has no obstacles, to the opset. New weights are Constant nodes."""
        self._graph(copy.graph, self._infos)
        copy.ir_version = self._header.ir_version
        del copy.opset_import[:]
        copy.opset_import.extend(self._header.opset_import)

    def _converts(self, node: NodeProto) -> bool:
        try:
            self._node(node, self._infos)
        except _Obstacle:
            return False
        return True

    def _graph(self, graph: GraphProto, scope: Mapping[str, ValueInfo]) -> None:
        set_nodes(graph, [new for node in graph.node for new in self._node(node, scope)])

    def _node(self, given: NodeProto, scope: Mapping[str, ValueInfo]) -> list[NodeProto]:
        """Return a node in the new opset, after the Constants that it needs there."""
        node = NodeProto()
        node.CopyFrom(given)
        for body in bodies(node):
            own = {value.name: ValueInfo.of_type(value.type) for value in body.input}
            own |= {tensor.name: ValueInfo.of_tensor(tensor) for tensor in body.initializer}
            own |= {name: NOTHING for inner in body.node for name in inner.output}
            self._graph(body, ChainMap(own, scope))  # type: ignore[arg-type]
        crossed = [] if node.domain else versions_between(node.op_type, self._old, self._new)
        if not crossed:
            return [node]
        old, new = (schema_of("", node.op_type, opset) for opset in (self._old, self._new))
        known, results = ([scope.get(name, NOTHING) for name in side] for side in (node.input, node.output))
        attributes = {each.name: each for each in given.attribute if not each.HasField("g")}
        draft = _Draft(node.op_type, list(node.input), attributes, known, results)
        if not old or not new or not all(keeps_meaning(draft.op, v, draft.attribute) for v in crossed):
            raise _Obstacle
        _adapt(draft, crossed, raising=self._new > self._old)
        _inputs_to_attributes(draft, old, new)
        constants = self._attributes_to_inputs(draft, old, new)
        stated = [*draft.attributes.values(), *(each for each in node.attribute if each.HasField("g"))]
        node.input[:] = draft.inputs
        del node.attribute[:]
        node.attribute.extend(stated)
        if not bodies(node):
            made = {each.output[0]: ValueInfo.of_tensor(each.attribute[0].t) for each in constants}
            self._check(
                node, [made.get(n) or scope.get(n, NOTHING) if n else None for n in node.input], draft
            )
        return [*constants, node]

    def _attributes_to_inputs(self, draft: _Draft, old: defs.OpSchema, new: defs.OpSchema) -> list[NodeProto]:
        """Remove each attribute that the new version lacks. It is now an input, or has its default."""
        positions, constants = {formal.name: at for at, formal in enumerate(new.inputs)}, []
        for name in [name for name in draft.attributes if name not in new.attributes]:
            value = helper.get_attribute_value(draft.attributes.pop(name))
            if (at := positions.get(_INPUT_FOR.get(name, name))) is None:
                default = old.attributes[name].default_value if name in old.attributes else None
                if not default or not default.type or value != helper.get_attribute_value(default):
                    raise _Obstacle
                continue
            if isinstance(value, float) and name != "ratio" and draft.known[0].type.dtype != "float32":
                raise _Obstacle
            array = np.array([value] if name == "k" else value, "f4" if isinstance(value, float) else "i8")
            draft.inputs += [""] * (at + 1 - len(draft.inputs))
            draft.inputs[at] = self._names.fresh(f"{draft.inputs[0]}/{name}")
            constants.append(
                helper.make_node("Constant", [], [draft.inputs[at]], value=numpy_helper.from_array(array))
            )
        return constants

    def _check(self, node: NodeProto, inputs: list[ValueInfo | None], draft: _Draft) -> None:
        """Raise unless the node is valid in the new opset, with the types and shapes that it had."""
        try:
            checker.check_node(node, self._context)
        except checker.ValidationError:
            raise _Obstacle from None
        if all(info is None or info.type.dtype for info in inputs):
            found = self._inference.outputs(node, inputs)
            for before, after in zip(draft.results, found, strict=True):
                if before.type.dtype and not _agrees(before, after):
                    raise _Obstacle


def _agrees(before: ValueInfo, after: ValueInfo) -> bool:
    """Tell whether an output has its element type still, and every length that was known."""
    old, new = (
        [size if isinstance(size, int) else None for size in info.type.shape or ()]
        for info in (before, after)
    )
    return before.type.dtype == after.type.dtype and (old == new or set(old) <= {None})


def _inputs_to_attributes(draft: _Draft, old: defs.OpSchema, new: defs.OpSchema) -> None:
    """Make each input that the new version lacks into its attribute of the same name."""
    while len(draft.inputs) > new.max_input:
        if not draft.inputs.pop():
            continue
        name, content = old.inputs[len(draft.inputs)].name, draft.known[len(draft.inputs)].small()
        if name not in new.attributes or content is None or not content.size:
            raise _Obstacle
        draft.attributes[name] = helper.make_attribute(name, content.tolist())


def _adapt(draft: _Draft, crossed: list[int], raising: bool) -> None:
    """Deal with the few versions at which it takes more to keep a meaning than to move attributes."""
    op, shape = draft.op, draft.known[0].type.shape if draft.known else None
    if op in _SOFTMAXES and 13 in crossed:  # Before, they worked along all axes from the given one on.
        axis = draft.attribute("axis", 1 if raising else -1)
        if axis != -1 and (shape is None or axis != len(shape) - 1):
            raise _Obstacle
        draft.attributes["axis"] = helper.make_attribute("axis", axis)
    elif op in ("QuantizeLinear", "DequantizeLinear") and 13 in crossed and draft.known[1].type.shape != ():
        raise _Obstacle
    elif op in ("MaxPool", "AveragePool") and 22 in crossed and draft.attribute("ceil_mode"):
        if not draft.results[0].type.static:  # The last window may differ, which only a known shape shows.
            raise _Obstacle
    elif op == "BatchNormalization" and (len(draft.results) > 1 or draft.attribute("training_mode")):
        if 14 in crossed:
            raise _Obstacle
    elif op == "Reshape" and 14 in crossed and draft.attribute("allowzero"):
        if (target := draft.known[1].small()) is not None and 0 not in target:
            del draft.attributes["allowzero"]
    elif op == "Split" and 18 in crossed and not any(draft.inputs[1:]) and "split" not in draft.attributes:
        length = shape[draft.attribute("axis", 0)] if shape else None
        if raising:
            draft.attributes["num_outputs"] = helper.make_attribute("num_outputs", len(draft.results))
        elif isinstance(length, int) and length % len(draft.results) == 0:
            draft.attributes.pop("num_outputs", None)
