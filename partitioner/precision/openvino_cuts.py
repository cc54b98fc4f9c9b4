"""Half precision for the submodels of an OpenVINO model. The device gets a hint; only the ports change."""

from collections.abc import Callable, Collection
from dataclasses import replace

import openvino as ov

from runtime import Submodel

from ..formats.openvino.values import element_type
from ..formats.source import Source
from ..planning.cutting import HALF_TYPES
from ..planning.groups import LAYERS

_WRITE_HALF = LAYERS | {"Relu", "Sigmoid", "Tanh", "Gelu", "Swish", "HSwish", "Softmax", "MaxPool", "AvgPool"}
"""OpenVINO keeps parts of norms and of shape arithmetic in float32 by itself, and does not say which."""


def settle(
    source: Source, precision: str, whole: Collection[str], held: Collection[str]
) -> tuple[Collection[str], list[str]]:
    graph, returned = source.graph, set(source.graph.outputs)
    crossing = [
        graph.value_names[value]
        for node in graph.placed
        if graph.ops[node] in _WRITE_HALF
        for value in graph.writes[node]
        if graph.types[value].dtype == "float32"
        and value not in returned
        and not any(graph.names[other] in whole for other in (node, *graph.readers[value]))
    ]
    return whole, crossing


def converter() -> Callable[[Submodel, str, Collection[str], Collection[str]], Submodel]:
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
    inputs, outputs = (
        tuple(replace(port, dtype=dtype) if port.name in crossing else port for port in side)
        for side in (submodel.inputs, submodel.outputs)
    )
    return Submodel(submodel.format, steps.build(), inputs, outputs)
