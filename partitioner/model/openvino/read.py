"""Prepares an OpenVINO model to be read into a graph: stateless, and with unique names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from affinity.graph import NodeOutcome

from .sizes import fold_known_sizes
from .variables import Variable
from .walk import Names, copy_runtime_options

_NOT_NODES = ("Parameter", "Constant", "Result")


class Prepared(NamedTuple):
    """A stateless model with unique node names, whose last ports are those of `variables`."""

    model: ov.Model
    port_names: Sequence[str]
    variables: Sequence[Variable]
    outcomes: dict[str, NodeOutcome]


def unique_names(nodes: Sequence[ov.Node]) -> tuple[list[str], Names]:
    """Return a unique name for each of a model's ordered `nodes`. Nodes that compute choose first."""
    friendly = [node.get_friendly_name() or node.get_type_name() for node in nodes]
    names = Names(frozenset(friendly))
    for at in sorted(range(len(nodes)), key=lambda at: nodes[at].get_type_name() in _NOT_NODES):
        friendly[at] = names.take(friendly[at])
    return friendly, names


def name_nodes(model: ov.Model) -> Names:
    """Give each node of `model` its unique name."""
    nodes = model.get_ordered_ops()
    chosen, names = unique_names(nodes)
    for node, name in zip(nodes, chosen, strict=True):
        node.set_friendly_name(name)
    return names


def prepare(
    model: ov.Model,
    inputs: Sequence[ov.Node],
    variables: Sequence[Variable],
    names: Names,
    outcomes: dict[str, NodeOutcome],
) -> Prepared:
    """Finish reading a private, uniquely named `model` whose `variables` have been lifted."""
    before = {node.get_friendly_name(): node.get_type_name() for node in model.get_ordered_ops()}
    signature = _name_ports(inputs, model.get_results(), names)
    results = [
        *model.get_results(),
        *(ops.result(v.written, name=names.take(f"{v.name}/next")) for v in variables),
    ]
    parameters = [*inputs, *(variable.read for variable in variables)]
    stateless = ov.Model(results, parameters, model.get_friendly_name())
    if variables:
        stateless.validate_nodes_and_infer_types()
    fold_known_sizes(stateless, outcomes)
    kept = {node.get_friendly_name() for node in stateless.get_ordered_ops()}
    for name, op in before.items():
        if name not in kept and op not in _NOT_NODES:
            outcomes.setdefault(
                name, NodeOutcome(op, "unused", "no output and no variable depends on its values")
            )
    copy_runtime_options(model, stateless)
    return Prepared(stateless, signature, variables, outcomes)


def prepare_stateless(
    model: ov.Model, states: Mapping[str, np.ndarray], outcomes: dict[str, NodeOutcome]
) -> Prepared:
    """Finish reading a private model whose last ports are variables. `states` has their reset values."""
    names, parameters, results = name_nodes(model), model.get_parameters(), model.get_results()
    shown, lifted = len(parameters) - len(states), results[len(results) - len(states) :]
    variables = [
        Variable(name, parameter, result.input_value(0), initial)
        for (name, initial), parameter, result in zip(states.items(), parameters[shown:], lifted, strict=True)
    ]
    for result in lifted:
        model.remove_result(result)
    return prepare(model, parameters[:shown], variables, names, outcomes)


def _name_ports(inputs: Sequence[ov.Node], results: Sequence[ov.Node], names: Names) -> list[str]:
    """Return a name for each input, then each output. An output is copied if its value has another name."""
    ports = Names()
    output_names = {name for result in results for name in result.output(0).names}
    named: dict[tuple[int, int], str] = {}
    chosen = []
    for port in (parameter.output(0) for parameter in inputs):
        wanted = min(port.names - output_names or port.names, default=port.node.friendly_name)
        chosen.append(named.setdefault((port.node.get_instance_id(), 0), ports.take(wanted)))
    for result in results:
        value, own = result.input_value(0), result.output(0).names
        key = (value.node.get_instance_id(), value.index)
        if key in named and (not own or named[key] in own):
            chosen.append(named[key])
            continue
        chosen.append(ports.take(min(own, default=value.node.friendly_name)))
        if key in named:
            copy = ops.convert(value, value.get_element_type(), name=names.take(f"{chosen[-1]}/copy"))
            result.set_argument(0, copy.output(0))
        named.setdefault(key, chosen[-1])
    return chosen
