"""Raises a model's opset to one at which its ops take the half type."""

from onnx import ModelProto, NodeProto, TensorProto, helper, version_converter

from runtime.onnx_model import all_graphs, all_nodes, opsets

from ..walk import Names, defined_names, rename_in_graph, set_nodes
from ..weights import SMALL_BYTES, tensor_type
from .halves import FP16, HalfType
from .schemas import takes_half

_HIGHEST = 22
"""At this opset nearly every op takes bfloat16, and the supported runtimes read it."""


def raise_opset(model: ModelProto, half: HalfType) -> str | None:
    """Raise the opset in place, as far as half scales or bfloat16 need. Return the cause if that fails."""
    current = opsets(model).get("", _HIGHEST)
    ops = {node.op_type for node in all_nodes(model.graph.node) if not node.domain}
    if half is FP16:
        ops &= {"QuantizeLinear", "DequantizeLinear"}
    versions = range(current, _HIGHEST + 1)
    needed = max((next((v for v in versions if takes_half(op, v, half)), 0) for op in ops), default=0)
    if needed <= current:
        return None
    try:
        raised = version_converter.convert_version(_outline(model), needed)
    except Exception as error:  # The converter's errors share no narrower base.
        cause = str(error).strip().rpartition("failed: ")[2]
        return f"opset {current} cannot be raised to {needed}: {cause}"
    _rename_new_values(raised, model)
    _repair(raised, {node.name: node for node in all_nodes(model.graph.node)}, current)
    known = {tensor.name for tensor in model.graph.initializer}
    set_nodes(model.graph, raised.graph.node)
    model.graph.initializer.extend(tensor for tensor in raised.graph.initializer if tensor.name not in known)
    for entry in model.opset_import:
        entry.version = entry.version if entry.domain else needed
    if model.ir_version < 4:  # Its weights are listed as inputs, and would now become defaults.
        inputs = [info for info in model.graph.input if info.name not in known]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
    model.ir_version = max(
        model.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", needed)])
    )
    return None


def _outline(model: ModelProto) -> ModelProto:
    """Return a copy of `model` whose large initializers have a type and a shape, but no content."""
    graph = model.graph
    copy = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    copy.graph.name = graph.name
    for part in ("node", "input", "output", "value_info"):
        getattr(copy.graph, part).extend(getattr(graph, part))
    for tensor in graph.initializer:
        if tensor_type(tensor).nbytes <= SMALL_BYTES:
            copy.graph.initializer.append(tensor)
        else:
            bare = copy.graph.initializer.add(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            bare.data_location = TensorProto.EXTERNAL
            bare.external_data.add(key="location", value="absent")
    return copy


def _rename_new_values(raised: ModelProto, original: ModelProto) -> None:
    """Rename what onnx's converter added. It numbers values anew in each body, so they hide outer ones."""
    known = {name for graph in all_graphs(original.graph) for name in defined_names(graph)}
    names = Names.of_values(raised.graph)
    for graph in list(all_graphs(raised.graph))[1:]:
        rename_in_graph(
            graph, {name: names.fresh(name) for name in defined_names(graph) if name not in known}
        )


def _repair(raised: ModelProto, originals: dict[str, NodeProto], old_opset: int) -> None:
    """Name the nodes that onnx's converter added, and restore what it drops."""
    names = Names(originals)
    for graph in all_graphs(raised.graph):
        for node in graph.node:
            if original := originals.get(node.name):
                del node.metadata_props[:]
                node.metadata_props.extend(original.metadata_props)
            else:
                node.name = names.fresh(f"{node.output[0]}_{node.op_type}")
            if node.op_type == "Resize" and old_opset < 11:  # Opset 11 changed both defaults.
                old_ways = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                stated = {attribute.name for attribute in node.attribute}
                node.attribute.extend(
                    helper.make_attribute(k, v) for k, v in old_ways.items() if k not in stated
                )
