"""Copies a part of an OpenVINO model into a model of its own."""

from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from affinity.graph import ValueType

from .values import parameter_like, to_constant, value_type
from .walk import copy_runtime_options

KNOWN_SHAPE = "/known_shape"
"""Ends the name of a Reshape that changes nothing, and only states dimensions."""


def extract(
    model: ov.Model,
    inputs: Sequence[tuple[str, ov.Output]],
    edges: Sequence[tuple[ov.Input, int]],
    outputs: Sequence[tuple[str, ov.Output]],
) -> ov.Model:
    """Copy all that lies between the named `inputs` and `outputs`. Weights are shared. O(size of the copy).

    `edges` lists each place that reads an input, with that input's position. Python cannot clone a
    single node, so those edges are moved while the part is cloned: hold a lock on `model`.
    """
    parameters = [parameter_like(value, f"{name}/input") for name, value in inputs]
    try:
        for reader, at in edges:
            reader.replace_source_output(parameters[at].output(0))
        results = [ops.result(value, name=f"{name}/output") for name, value in outputs]
        part = ov.Model(results, parameters, model.get_friendly_name()).clone()
    finally:
        for reader, at in edges:
            reader.replace_source_output(inputs[at][1])
    for port, (name, _) in zip((*part.inputs, *part.outputs), (*inputs, *outputs), strict=True):
        port.set_names({name})
    copy_runtime_options(model, part)
    return part


def restore_shapes(part: ov.Model, known: Mapping[str, Sequence[ValueType]]) -> None:
    """Give back the ranks and static dimensions that `part` lost with the values that they came from.

    `known` has the types of each node's outputs in the whole model. Without them a convolution whose
    channels came from a Reshape across the cut would not compile.
    """
    changed = False
    for node in part.get_ordered_ops():
        if changed:
            node.validate_and_infer_types()
        for value, whole in zip(node.outputs(), known.get(node.get_friendly_name(), ()), strict=False):
            shape = value_type(value).shape
            if whole.shape is None or shape == whole.shape:
                continue
            if shape is not None and all(
                w is None or d is not None for d, w in zip(shape, whole.shape, strict=True)
            ):
                continue
            readers = [r for r in value.get_target_inputs() if not isinstance(r.get_node(), ov.op.Result)]
            if readers:
                name = f"{node.get_friendly_name()}:{value.get_index()}{KNOWN_SHAPE}"
                sizes = to_constant(np.array([d or 0 for d in whole.shape], np.int64), f"{name}/sizes")
                stated = ops.reshape(value, sizes, special_zero=True, name=name)
                for reader in readers:
                    reader.replace_source_output(stated.output(0))
                changed = True
