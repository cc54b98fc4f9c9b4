"""Carries named dimensions and their arithmetic through an ONNX graph, with onnx-shape-inference."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import onnx_ir
from onnx import ModelProto, helper
from onnx_shape_inference import infer_symbolic_shapes

from affinity.graph import Dimension
from runtime.onnx_model import all_graphs

from .weights import SMALL_BYTES, tensor_type

logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def symbolic_shapes(
    proto: ModelProto, formulas: Mapping[str, Mapping[int, str]]
) -> dict[str, tuple[Dimension, ...]]:
    """Return the shapes of the top-level values, given a formula for each open axis of the inputs.

    Nothing relies on the result unchecked, so a model that the library fails on gives what it had found.
    """
    model = onnx_ir.from_proto(_without_weights(proto, formulas))
    with suppress(Exception):
        infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
    values = (*model.graph.inputs, *(value for node in model.graph for value in node.outputs))
    return {v.name: tuple(map(_dimension, v.shape)) for v in values if v.name and v.shape is not None}


def _dimension(found: Any) -> Dimension:
    return found if isinstance(found, int) else found.value


def _without_weights(proto: ModelProto, formulas: Mapping[str, Mapping[int, str]]) -> ModelProto:
    """Return a copy in which large weights are inputs, and which states no shapes but those of its inputs."""
    light = ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
    graph = light.graph
    graph.node.extend(proto.graph.node)
    graph.input.extend(proto.graph.input)
    graph.output.extend(proto.graph.output)
    for value in graph.input:
        for axis, formula in formulas.get(value.name, {}).items():
            value.type.tensor_type.shape.dim[axis].dim_param = formula
    inputs = {value.name for value in graph.input}
    for weight in (weight for weight in proto.graph.initializer if weight.name not in inputs):
        if tensor_type(weight).nbytes <= SMALL_BYTES:
            graph.initializer.append(weight)
        else:
            graph.input.append(helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    for each in all_graphs(graph):
        del each.value_info[:]
        for value in (value for value in each.output if value.type.HasField("tensor_type")):
            value.type.tensor_type.ClearField("shape")
    return light
