"""Names the nodes, inputs and outputs of an exported model as the PyTorch code does."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

MODULE = "partitioner.module"
"""The key under which a node carries the path of its module: in FX's annotations, and in onnx-ir's `meta`."""


class _Origin(NamedTuple):
    """The node that wrote a value before the exporter's optimiser ran."""

    module: str
    op: str
    reads: list[str | None]


class NodeNames:
    """Notes each node's module before a model is optimised, and names the nodes by them afterwards."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._origins = model, dict[str | None, _Origin]()
        for node in model.graph.all_nodes():
            if traced := node.meta.get("node"):
                node.meta[MODULE] = module = _module_of(traced)
                origin = _Origin(module, node.op_type, [value.name for value in node.inputs if value])
                self._origins.update((value.name, origin) for value in node.outputs)

    def apply(self) -> None:
        """Name each node `module.Op`, with a number if the module has several of that op."""
        nodes = list(self._model.graph.all_nodes())
        kept = {value.name for node in nodes for value in node.outputs}
        for node in reversed(nodes):
            if MODULE not in node.meta:
                node.meta[MODULE] = self._inherited(node, kept)
        names = unique(joined(node.meta[MODULE], node.op_type) for node in nodes)
        for node, name in zip(nodes, names, strict=True):
            node.name = name
            node.metadata_props.clear()  # The paths in its stack traces would enter the cache's keys.

    def _inherited(self, node: ir.Node, kept: Container[str | None]) -> str:
        """Return the module of a node that the optimiser made.

        That is the module of the replaced node with the same op, so a Conv that took in its BatchNorm stays
        the Conv's. A node that replaced none belongs with its first reader.
        """
        replaced = [self._origins[value.name] for value in node.outputs if value.name in self._origins]
        seen = set[str | None]()
        for origin in replaced:
            if origin.op == node.op_type:
                return origin.module
            gone = [n for n in origin.reads if n in self._origins and n not in kept and n not in seen]
            seen.update(gone)
            replaced += [self._origins[name] for name in gone]
        readers = (reader.meta[MODULE] for reader in node.successors() if MODULE in reader.meta)
        return replaced[0].module if replaced else next(readers, "")


def _module_of(traced: Any) -> str:
    if (annotated := traced.meta.get("custom", {}).get(MODULE)) is not None:
        return annotated
    stack = list(traced.meta.get("nn_module_stack", {}).values())
    return dotted(stack[-1][0]) if stack else ""


def name_ports(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the inputs and outputs. An output that has another name already is passed through an Identity."""
    graph = model.graph
    for position, value in enumerate(graph.outputs):
        if value.producer() is None or value in list(graph.outputs)[:position]:
            graph.append(node := ir.node("Identity", [value]))
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            graph.outputs[position] = node.outputs[0]
    for value, name in zip([*graph.inputs, *graph.outputs], unique([*inputs, *outputs]), strict=True):
        value.name = name
    NameFixPass()(model)


def dotted(source: str) -> str:
    """Turn Python's way to an object, such as `L['self']._modules['layer'][3]`, into `self.layer.3`."""
    source = re.sub(r"^[LG](?=\[)|\._(?:modules|parameters|buffers)\b", "", source)
    return ".".join(re.findall(r"[^.\[\]'\"]+", source))


def joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def unique(names: Iterable[str]) -> list[str]:
    """Return the names, with `_1`, `_2` and so on after those that came before."""
    counts: dict[str, int] = {}
    for wanted in names:
        name = wanted
        while name in counts:
            counts[wanted] += 1
            name = f"{wanted}_{counts[wanted]}"
        counts[name] = 0
    return list(counts)
