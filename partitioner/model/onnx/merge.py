"""Joins the submodels of a plan back into the model that they were cut from."""

from collections.abc import Collection, Iterable, Sequence

from onnx import ModelProto, NodeProto

from runtime.onnx_model import private_copy

from ...core.errors import ModelError
from ...core.model import Provenance
from .model import OnnxModel
from .types import value_info
from .value_info import NOTHING, ValueInfo
from .walk import reads


def frame_of(whole: OnnxModel) -> ModelProto:
    """Return what submodels leave out: the signature, defaults, constant outputs, metadata and all types."""
    model, graph = whole.proto, whole.proto.graph
    frame = ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, metadata_props=model.metadata_props
    )
    frame.graph.name = graph.name or "graph"
    frame.graph.input.extend(value_info(port.name, whole.infos[port.name].proto) for port in graph.input)
    frame.graph.output.extend(value_info(port.name, whole.infos[port.name].proto) for port in graph.output)
    ports = {port.name for port in (*graph.input, *graph.output)}
    frame.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in ports)
    written = (name for node in graph.node for name in node.output if name and name not in ports)
    frame.graph.value_info.extend(value_info(name, whole.infos[name].proto) for name in written)
    return frame


def merge_submodels(frame: ModelProto, submodels: Iterable[ModelProto], order: Sequence[str]) -> ModelProto:
    """Return one model with each node and weight of `submodels` once, and the nodes in `order`. O(size)."""
    merged = private_copy(frame)
    graph = merged.graph
    defined = {"", *(port.name for port in graph.input), *(tensor.name for tensor in graph.initializer)}
    nodes: dict[str, NodeProto] = {}
    for submodel in submodels:
        nodes.update((node.name, node) for node in submodel.graph.node)
        for tensor in submodel.graph.initializer:
            if tensor.name not in defined:
                defined.add(tensor.name)
                graph.initializer.append(tensor)
    for name in order:
        if name not in nodes:
            raise ModelError(f"No submodel holds node {name!r}. Pass all submodels of one plan.")
        _require(reads(nodes[name]), defined)
        defined.update(nodes[name].output)
        graph.node.append(nodes[name])
    _require((port.name for port in graph.output), defined)
    return merged


def _require(values: Iterable[str], defined: Collection[str]) -> None:
    for value in values:
        if value not in defined:
            raise ModelError(
                f"No submodel writes {value!r} before it is read. Pass all submodels of one plan."
            )


def merged_model(model: ModelProto, copied: Collection[str], provenance: Provenance) -> OnnxModel:
    """Return a merged proto as a `Model`. No pass runs again, so every node of the plan is still there."""
    graph = model.graph
    infos = {tensor.name: ValueInfo.of_tensor(tensor) for tensor in graph.initializer}
    declared = {value.name: ValueInfo.of_type(value.type) for value in (*graph.value_info, *graph.output)}
    infos.update((port.name, ValueInfo.of_type(port.type)) for port in graph.input)
    for node in graph.node:
        for name in filter(None, node.output):
            known = declared.get(name, NOTHING)
            infos[name] = ValueInfo(known.type, known.container, constant=node.name in copied)
    return OnnxModel(model, infos, provenance)
