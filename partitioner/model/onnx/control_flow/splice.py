"""Moving the nodes of a body into the graph around it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from runtime.onnx_model import all_graphs, opsets

from ....core.model import Provenance
from ..value_info import Scope
from ..walk import Names, defined_names, rename, rename_in_graph


class Declined(Exception):
    """A node stays as it is. The message says why, as a clause."""


def body_of(node: NodeProto, name: str) -> GraphProto:
    for attribute in node.attribute:
        if attribute.name == name:
            return attribute.g
    raise Declined(f"it has no {name}")


def single(scope: Scope, name: str) -> Any:
    """The content of a value, if it is known and has one element. Else None."""
    content = scope[name].small()
    return content.item() if content is not None and content.size == 1 else None


def weight_node(tensor: TensorProto) -> NodeProto:
    """A weight as a node. It has no name, since propagation makes it a weight again at once."""
    return helper.make_node("Constant", [], [tensor.name], value=tensor)


class Namer:
    """Names for the values and nodes that are added to one model."""

    def __init__(self, model: ModelProto) -> None:
        self.value = Names.of_values(model.graph).fresh
        self._nodes = Names.of_nodes(model.graph)
        self._given: dict[str, str] = {}

    def node(self, wanted: str) -> str:
        """The same name for the same wish, since the body of a loop is rewritten more than once."""
        if wanted not in self._given:
            self._given[wanted] = self._nodes.fresh(wanted)
        return self._given[wanted]


class Splice:
    """The nodes that take the place of `owner`, as they are put together."""

    def __init__(self, model: ModelProto, namer: Namer, owner: NodeProto, provenance: Provenance) -> None:
        self.model, self.namer, self.owner, self.provenance = model, namer, owner, provenance
        self.opset = opsets(model).get("", 1)
        self.nodes: list[NodeProto] = []

    def private(self, body: GraphProto, suffix: str = "") -> GraphProto:
        """A copy of `body` whose values, at every depth, have names that nothing else has."""
        copy = GraphProto()
        copy.CopyFrom(body)
        for graph in all_graphs(copy):
            rename_in_graph(graph, {name: self.namer.value(name + suffix) for name in defined_names(graph)})
        return copy

    def branch(self, body: GraphProto) -> list[str]:
        """Add a body that has no inputs, and give its results. Its nodes keep their names."""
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
        """Add a node of one output, called `<owner>/<label>`, and give that output."""
        name = self.namer.node(f"{self.owner.name}/{label}")
        output = self.namer.value(name)
        self.nodes.append(helper.make_node(op, list(inputs), [output], name, **attributes))
        self.provenance.derive(name, self.owner.name)
        return output

    def finish(self, results: Sequence[str]) -> list[NodeProto]:
        """All the nodes, with `results` under the names of the owner's outputs."""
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
