"""What tells one OpenVINO node or model from another, in any process."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import openvino as ov

from ...graph import ABSENT, Graph
from .walk import nested

_TELLING_ELEMENTS = 8
"""A constant this short may be an axis, a scale or a padding, which a device can refuse by value."""


def plain_attributes(node: ov.Node) -> Mapping[str, Any]:
    """A node's attributes as numbers, text and tuples of them."""
    return {name: _plain(value) for name, value in sorted(node.get_attributes().items())}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_plain(item) for item in value)
    return value if isinstance(value, int | float | str) else str(value)


def node_signatures(graph: Graph, nodes: Sequence[ov.Node], values: Sequence[ov.Output]) -> list[str]:
    """For each node a digest of its op, attributes, bodies and types, and of the constants that it reads."""
    signatures: list[str] = []
    for at, node in enumerate(nodes):
        parts = [_form(node), *map(_form, nested(node))]
        for value in graph.reads[at]:
            producer = graph.producer[value]
            if graph.constant[value]:
                parts.append(_form(values[value].get_node()) if producer == ABSENT else signatures[producer])
            else:
                parts.append(_port(values[value]))
        signatures.append(hashlib.sha256(repr(parts).encode()).hexdigest()[:32])
    return signatures


def _port(value: ov.Output) -> str:
    return f"{value.get_element_type().to_string()}{value.get_partial_shape()}"


def _form(node: ov.Node) -> str:
    ports = [_port(value) for value in node.outputs()]
    if isinstance(node, ov.op.Constant):
        tensor = node.get_tensor_view()
        most = _TELLING_ELEMENTS * (1 if tensor.element_type.is_real() else 8)
        return f"{ports}={node.get_value_strings() if tensor.size <= most else 'weight'}"
    return f"{node.get_type_name()}-{node.get_type_info().version_id}{plain_attributes(node)}{ports}"
