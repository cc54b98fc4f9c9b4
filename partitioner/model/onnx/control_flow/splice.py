"""Moves the nodes of a body into the graph around it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from runtime.onnx_model import all_graphs, opsets

from ....core.model import Provenance
from ..value_info import Scope
from ..walk import Names, defined_names, rename, rename_in_graph


class Declined(Exception):
    """Raised if a node has to stay as it is. The message says why, as a clause."""


def body_of(node: NodeProto, name: str) -> GraphProto:
    for attribute in node.attribute:
        if attribute.name == name:
            return attribute.g
    raise Declined(f"it has no {name}")


def single(scope: Scope, name: str) -> Any:
    """Return the content of a value if it is known and has one element, else None."""
    content = scope[name].small()
    return content.item() if content is not None and content.size == 1 else None


def weight_node(tensor: TensorProto) -> NodeProto:
    """Return a weight as a Constant node. It needs no name, since propagation makes it a weight again."""
    return helper.make_node("Constant", [], [tensor.name], value=tensor)


class Namer:
    """Hands out names for the values and nodes that are added to one model."""

    def __init__(self, model: ModelProto) -> None:
        self.value = Names.of_values(model.graph).fresh
        self._nodes = Names.of_nodes(model.graph)
        self._given: dict[str, str] = {}

    def node(self, wanted: str) -> str:
        """Return a free name, the same one for the same `wanted`, since a loop's body is rewritten often."""
        if wanted not in self._given:
            self._given[wanted] = self._nodes.fresh(wanted)
        return self._given[wanted]


class Splice:
    """Collects the nodes that take the place of the control-flow node `owner`."""

    def __init__(self, model: ModelProto, namer: Namer, owner: NodeProto, provenance: Provenance) -> None:
        self.model, self.namer, self.owner, self.provenance = model, namer, owner, provenance
        self.opset = opsets(model).get("", 1)
        self.nodes: list[NodeProto] = []

    def private(self, body: GraphProto, suffix: str = "") -> GraphProto:
        """Return a copy of `body` whose values, at every depth, have names that nothing else has."""
        copy = GraphProto()
        copy.CopyFrom(body)
        for graph in all_graphs(copy):
            rename_in_graph(graph, {name: self.namer.value(name + suffix) for name in defined_names(graph)})
        return copy

    def branch(self, body: GraphProto) -> list[str]:
        """Add a body that has no inputs, and return the names of its results. Its nodes keep their names."""
        if len(body.output) < len(self.owner.output):
            raise Declined("its branches do not match its outputs")
        copy = self.private(body)
        self.nodes += map(weight_node, copy.initializer)
        self.nodes += copy.node
        for node in copy.node:
            if node.name not in self.provenance.origins:
                self.provenance.derive(node.name, self.owner.name)
        return [value.name for value in copy.output]

    def constant(self, array: np.ndarray) -> str:
        name = self.namer.value(f"{self.owner.name}/constant")
        self.nodes.append(weight_node(numpy_helper.from_array(array, name)))
        return name

    def add(self, label: str, op: str, inputs: Iterable[str], **attributes: Any) -> str:
        """Add a node called `<owner>/<label>` that has one output, and return the name of that output."""
        name = self.namer.node(f"{self.owner.name}/{label}")
        output = self.namer.value(name)
        self.nodes.append(helper.make_node(op, list(inputs), [output], name, **attributes))
        self.provenance.derive(name, self.owner.name)
        return output

    def finish(self, results: Sequence[str]) -> list[NodeProto]:
        """Return all the nodes, with `results` renamed to the outputs of the owner."""
        written = {name for node in self.nodes for name in node.output}
        names: dict[str, str] = {}
        for position, (result, output) in enumerate(zip(results, self.owner.output, strict=False)):
            if output and (result in names or result not in written):
                result = self.add(f"output_{position}", "Identity", [result])
            if output:
                names[result] = output
        for node in self.nodes:
            rename(node, names)
        return self.nodes
