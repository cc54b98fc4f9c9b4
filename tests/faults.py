"""Faults to plant with the `fake` fixture."""

import numpy as np
import onnx


def off_by(factor, *names):
    """An `on_compile` that multiplies the first result of each of these nodes."""

    def on_compile(submodel):
        graph = submodel.model.graph
        for at, node in reversed(list(enumerate(graph.node))):
            if node.name in names:
                result, right, wrong = node.output[0], f"{node.name}/right", f"{node.name}/factor"
                node.output[0] = right
                graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), wrong))
                graph.node.insert(at + 1, onnx.helper.make_node("Mul", [right, wrong], [result]))

    return on_compile
