"""Models of one node, for ops with many optional inputs."""

import itertools

import numpy as np
from onnx import helper, numpy_helper

from tests.rule_checks import check_rule, rewritten, trial_inputs


def node_model(op, inputs, outputs="y", opset=21, **attributes):
    """A tuple among `inputs` is the shape of a float32 input, an array is a weight, and None is left out.

    A list of one array is an input that `fed` fills with that array. An output named `_` is left out.
    """
    domain, _, op = op.rpartition(".")
    names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
    written = ["" if name == "_" else name for name in outputs.split()]
    node = helper.make_node(op, names, written, "node", domain=domain, **attributes)
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info(n) for n in written if n])
    for name, each in zip(names, inputs, strict=True):
        if isinstance(each, tuple):
            graph.input.append(helper.make_tensor_value_info(name, 1, each))
        elif isinstance(each, list):
            code = helper.np_dtype_to_tensor_dtype(each[0].dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, each[0].shape))
        elif each is not None:
            graph.initializer.append(numpy_helper.from_array(np.asarray(each), name))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def fed(model, inputs, trials=None):
    """The first of the seeded trial inputs, of which three are finite, with the listed arrays in place."""
    listed = {f"x{at}": each[0] for at, each in enumerate(inputs) if isinstance(each, list)}
    return [given | listed for given in itertools.islice(trial_inputs(model), trials)]


def check_node(
    rule, op, inputs, outputs="y", opset=21, trials=None, rounding=1e-5, oracle=None, **attributes
):

    model = node_model(op, inputs, outputs, opset, **attributes)
    check_rule(rule, model, fed(model, inputs, trials), rounding, oracle)


def fits(rule, op, inputs, outputs="y", opset=21, **attributes):
    return rewritten(rule, node_model(op, inputs, outputs, opset, **attributes)) is not None
