"""Joins OpenVINO submodels back into one model."""

from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from affinity.graph import NodeOutcome, ValueType

from ...core.errors import ModelError
from .extract import KNOWN_SHAPE
from .model import OpenVinoModel
from .read import prepare_stateless
from .values import element_type, partial_shape, to_constant
from .walk import copy_runtime_options, redirect


def merge_openvino(
    submodels: Sequence[ov.Model],
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, ValueType],
    constants: Mapping[str, np.ndarray],
    states: Sequence[str],
    outcomes: dict[str, NodeOutcome],
) -> OpenVinoModel:
    """Use up submodels, given in run order, and return the model that they were cut from. O(V + E).

    Nodes and values keep their names, and copies of a node become one again. `types` is needed for
    inputs that no submodel reads. `constants` has the outputs that are constant, and the reset values of
    the `states`, under the names of their inputs.
    """
    parts = list(submodels)
    values: dict[str, ov.Output] = {}
    for part in parts:
        values |= {port.any_name: port for port in part.inputs if port.any_name in inputs}
    for name in inputs:
        if name not in values:
            declared = ov.op.Parameter(element_type(types[name].dtype), partial_shape(types[name].shape))
            values[name] = declared.output(0)
        values[name].set_names({name})
    for part in parts:
        _attach(part, values)
    for name in outputs:
        if name not in values and name in constants:
            values[name] = to_constant(np.asarray(constants[name]), name).output(0)
            values[name].set_names({name})

    parameters = [values[name].get_node() for name in inputs]
    results = [ops.result(_find(values, name), name=f"{name}/output") for name in outputs]
    whole = ov.Model(results, parameters, parts[0].get_friendly_name() if parts else "merged")
    if parts:
        copy_runtime_options(parts[0], whole)
    whole.validate_nodes_and_infer_types()
    initial = (np.asarray(constants[name]) for name in inputs[len(inputs) - len(states) :])
    return OpenVinoModel(prepare_stateless(whole, dict(zip(states, initial, strict=True)), outcomes))


def _attach(part: ov.Model, values: dict[str, ov.Output]) -> None:
    """Make `part` read the `values` known so far in place of its inputs and copies, and add its own."""
    for node in part.get_ordered_ops():
        if node.get_friendly_name().endswith(KNOWN_SHAPE):
            redirect(node.output(0), node.input_value(0))
        elif isinstance(node, ov.op.Parameter):
            redirect(node.output(0), _find(values, node.output(0).any_name))
        elif not isinstance(node, ov.op.Result):
            for value in node.outputs():
                if value.names:
                    redirect(value, values.setdefault(value.any_name, value))


def _find(values: Mapping[str, ov.Output], name: str) -> ov.Output:
    if name not in values:
        raise ModelError(
            f"No submodel writes the value {name!r}. Pass all submodels of one plan, in run order."
        )
    return values[name]
