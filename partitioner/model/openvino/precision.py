"""Gives an OpenVINO model's submodels half precision. The device gets a hint; only the ports change."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import openvino as ov

from affinity.graph import LAYERS
from runtime import Submodel
from runtime.tensors import HALF_TYPES

from ...core.model import Model
from ..half_precision import Converter, HalfChoice, with_half_ports
from .values import element_type

_WRITE_HALF = LAYERS | {"Relu", "Sigmoid", "Tanh", "Gelu", "Swish", "HSwish", "Softmax", "MaxPool", "AvgPool"}
"""The ops whose outputs may cross a cut in half.

OpenVINO keeps parts of norms and of shape arithmetic in float32 by itself, and does not say which.
"""


def out_of_range(model: Model, precision: str, samples: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return {}  # OpenVINO picks the nodes to keep by itself.


def choose(model: Model, precision: str, out_of_range: Mapping[str, str]) -> HalfChoice:
    graph = model.graph
    values = ((node, value) for node in graph.placed for value in (*graph.reads[node], *graph.writes[node]))
    return HalfChoice({graph.names[node] for node, value in values if graph.types[value].dtype == "float32"})


def convert_probe(probe: Submodel, precision: str) -> Submodel:
    return probe  # A device takes the same nodes with the hint as without it.


def settle(
    model: Model, precision: str, fp32_nodes: Collection[str], forced: Collection[str]
) -> tuple[Collection[str], list[str]]:
    graph, returned = model.graph, set(model.graph.outputs)
    crossing = [
        graph.value_names[value]
        for node in graph.placed
        if graph.ops[node] in _WRITE_HALF
        for value in graph.writes[node]
        if graph.types[value].dtype == "float32"
        and value not in returned
        and not any(graph.names[other] in fp32_nodes for other in (node, *graph.readers[value]))
    ]
    return fp32_nodes, crossing


def converter() -> Converter:
    return _convert


def _convert(
    submodel: Submodel, precision: str, kept: Collection[str], crossing: Collection[str]
) -> Submodel:
    dtype = HALF_TYPES[precision]
    steps = ov.preprocess.PrePostProcessor(submodel.model)
    for ports, info in ((submodel.inputs, steps.input), (submodel.outputs, steps.output)):
        for position, port in enumerate(ports):
            if port.name in crossing:
                info(position).tensor().set_element_type(element_type(dtype))
    return with_half_ports(replace(submodel, model=steps.build()), crossing, dtype)
