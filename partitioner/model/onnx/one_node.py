"""Makes the tiny models on which a device's speed is measured."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from affinity.graph import ValueType
from runtime import Port, Submodel


def one_node(op: str, square: np.ndarray) -> Submodel:
    """Return a model of one op on a float32 matrix like `square`. A MatMul gets `square` as its weight."""
    weights = [numpy_helper.from_array(square, "w")] if op == "MatMul" else []
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, square.shape) for name in "xy")
    node = helper.make_node(op, ["x", *(weight.name for weight in weights)], ["y"], "probe")
    graph = helper.make_graph([node], "probe", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    inputs, outputs = ((Port(name, ValueType("float32", square.shape)),) for name in "xy")
    return Submodel("onnx", model, inputs, outputs)
