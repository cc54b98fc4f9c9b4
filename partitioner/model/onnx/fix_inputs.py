"""Writes `shapes=` and `constants=` into an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto, numpy_helper

from affinity.graph import ValueType

from ..fixed_inputs import check_names, fixed_shape, fixed_value
from .types import type_proto, value_type


def fix_inputs(model: ModelProto, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]) -> None:
    """Fix the shapes and values of inputs in place. An input with a fixed value becomes a plain weight."""
    graph = model.graph
    inputs = {value.name: value for value in graph.input}
    check_names("shapes", shapes, inputs)
    check_names("constants", constants, inputs)
    for name, wanted in shapes.items():
        declared = value_type(inputs[name].type)
        inputs[name].type.CopyFrom(type_proto(ValueType(declared.dtype, fixed_shape(name, declared, wanted))))
    for entries in (graph.input, graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name in constants:
                del entries[index]
    for name, wanted in constants.items():
        array = fixed_value(name, value_type(inputs[name].type), wanted)
        graph.initializer.append(numpy_helper.from_array(array, name))
