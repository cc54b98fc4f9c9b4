"""Turns a prepared model back into an ordinary ONNX model, for use with other tools."""

import os
from pathlib import Path

import onnx
from onnx import ModelProto

from runtime.onnx_model import external_tensors, private_copy

from .model import OnnxModel
from .types import value_info


def plain_model(model: OnnxModel) -> ModelProto:
    """Return a copy of a model's proto, which states the types that were inferred and no stale ones.

    An output keeps its declared type, with the names of its dimensions, unless its shape is static.
    """
    proto = private_copy(model.proto)
    graph, outputs = proto.graph, {value.name for value in proto.graph.output}
    del graph.value_info[:]
    for name in (name for node in graph.node for name in node.output if name and name not in outputs):
        if model.infos[name].type.static and model.infos[name].type.dtype:
            graph.value_info.append(value_info(name, model.infos[name].proto))
    for output in graph.output:
        known, declared = model.infos[output.name].type, output.type.tensor_type.HasField("shape")
        if known.dtype and (known.static or (known.kind == "tensor" and not declared)):
            output.type.CopyFrom(model.infos[output.name].proto)
    return proto


def files_of(model: Path) -> set[Path]:
    """Return the real paths of a model's file and of its external weights. The model must be readable."""
    path = model.expanduser()
    tensors = external_tensors(onnx.load_model(os.fspath(path), "protobuf", load_external_data=False))
    locations = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    folders = (path.parent, path.resolve().parent)
    return {path.resolve(), *((folder / each).resolve() for folder in folders for each in locations)}
