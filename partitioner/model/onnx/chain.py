"""Puts submodels that run one after another, in whatever form they have by now, into one model."""

from collections.abc import Iterable

from onnx import ModelProto, TensorProto, helper

from runtime.onnx_model import all_nodes, opsets

from .merge import frame_of
from .model import OnnxModel
from .walk import Names, rename


def chained(whole: OnnxModel, pieces: Iterable[ModelProto]) -> ModelProto:
    """Return a model with the signature of `whole` and the nodes of `pieces`.

    The ports of a piece keep their names, which compiled code relies on. Its other values get new ones where
    they clash, and a weight that several pieces hold is stored once.
    """
    model, versions = frame_of(whole), opsets(whole.proto)
    graph, values, nodes = model.graph, Names.of_values(whole.proto.graph), Names()
    del graph.value_info[:]
    outputs = set(whole.graph.names_of(whole.graph.outputs))
    weights: dict[str, TensorProto] = {}
    written: set[str] = set()
    for piece in pieces:
        own = piece.graph
        ports = {value.name for value in (*own.input, *own.output)}
        fresh = [weight for weight in own.initializer if weights.get(weight.name) != weight]
        inner = [*(weight.name for weight in fresh), *(name for node in own.node for name in node.output)]
        inner = [name for name in inner if name and name not in ports]
        names = {name: values.fresh(name) for name in inner if name in written or name not in whole.infos}
        written.update(inner)
        for weight in fresh:
            graph.initializer.append(weight)
            stored = graph.initializer[-1]
            stored.name = names.get(weight.name, weight.name)
            weights[stored.name] = stored
        for node in own.node:
            rename(node, names)
            node.name = nodes.fresh(node.name)
            graph.node.append(node)
        domains = {node.domain for node in all_nodes(own.node)}
        versions = {domain: v for domain, v in opsets(piece).items() if domain in domains} | versions
        graph.value_info.extend(v for v in own.output if v.name not in outputs)
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in versions.items())
    return model
