"""Reads an ONNX model into a private copy that is checked, sorted and uniquely named."""

import os
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from affinity.order import topological_order
from runtime.onnx_model import all_nodes, bodies

from ...core.errors import ModelError
from ...plumbing.text import listing
from .walk import Names, given_names, reads, set_nodes
from .weights import densify, locate_weights

MAX_NESTING = 30
"""The greatest depth of bodies within bodies. Protobuf itself parses no deeper."""

OnnxInput = str | os.PathLike[str] | bytes | ModelProto


def load_model(model: OnnxInput) -> ModelProto:
    """Return a copy of `model` that the caller may change. O(size). Large external weights are not read.

    In the copy, nodes are in a topological order and have unique names at every depth, the standard
    domain is spelled `""`, sparse weights are dense, and external weights have absolute locations.
    """
    path = None
    if isinstance(model, ModelProto):
        label, proto = "The model", ModelProto()
        proto.CopyFrom(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        label = "The model given as bytes"
        proto = _parse(bytes(model), label)
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser().absolute()
        label = repr(os.fspath(model))
        proto = _parse(_read(path, label), label)
    else:
        raise ModelError(
            f"A {type(model).__name__} is no ONNX model. Pass a path, bytes or an onnx.ModelProto."
        )
    if not (proto.graph.output and proto.opset_import):
        lacking = "opset" if proto.graph.output else "graph with outputs"
        raise ModelError(f"{label} has no {lacking}: it is truncated or no ONNX model. Export it again.")
    locate_weights(proto, path)
    densify(proto)
    owners: list[ModelProto | FunctionProto] = [proto, *proto.functions]
    for owner in owners:
        for entry in owner.opset_import:
            entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    for function in proto.functions:
        _name_nodes(function.node)
    _name_nodes(proto.graph.node)
    _sort(proto.graph, (), 0)
    return proto


def _read(path: Path, label: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{label} is not a file. Pass the path of the .onnx file itself.")
        if path.stat().st_size >= 2**31:
            raise ModelError(f"{label} is over protobuf's 2 GiB. Export it with external weights.")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        if isinstance(error, ModelError):
            raise
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"{label} cannot be read: {cause}. Check the path.") from error


def _parse(data: bytes, label: str) -> ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{label} is a Git LFS pointer, not the model. Fetch it with 'git lfs pull'.")
    try:
        return ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError(
            f"{label} is truncated, is no ONNX model, or nests over {MAX_NESTING} bodies. "
            "Download or export it again."
        ) from error


def _name_nodes(top: Sequence[NodeProto]) -> None:
    """Make names unique. The first node of a name keeps it; an unnamed one gets its op and position."""
    nodes = list(all_nodes(top))
    names = Names(node.name for node in nodes)
    seen: set[str] = set()
    for index, node in enumerate(nodes):
        name = node.name
        if isinstance(name, bytes):  # Protobuf gives bytes for what is not UTF-8.
            node.name = names.fresh(name.decode(errors="replace"))
        elif not name or name in seen:
            node.name = names.fresh(name or f"{node.op_type}_{index}")
        seen.add(name)
        if node.domain == "ai.onnx":
            node.domain = ""


def _sort(graph: GraphProto, outer: tuple[set[str], ...], depth: int) -> None:
    """Order the nodes of `graph` and its bodies, keeping the file's order where it is valid."""
    if depth > MAX_NESTING:
        raise ModelError(f"Body {graph.name!r} is nested over {MAX_NESTING} deep. Flatten the model.")
    nodes = list(graph.node)
    given = set(given_names(graph))
    producer = _producers(nodes, given)
    scopes = (*outer, given | producer.keys())
    waits_for: list[list[int]] = []
    for node in nodes:
        for body in bodies(node):
            _sort(body, scopes, depth + 1)
        read = reads(node)
        waits_for.append([producer[name] for name in read if name in producer])
        for name in read:
            if name and name not in producer and not any(name in scope for scope in scopes):
                raise ModelError(
                    f"Node {node.name!r} reads {name!r}, which is no input, weight or output of a node. "
                    "Export the model again."
                )
    for value in graph.output:
        if not any(value.name in scope for scope in scopes):
            raise ModelError(f"No node writes the output {value.name!r}. Export the model again.")
    if any(earlier >= index for index, waits in enumerate(waits_for) for earlier in waits):
        set_nodes(graph, (nodes[index] for index in _order(nodes, waits_for)))


def _producers(nodes: list[NodeProto], given: set[str]) -> dict[str, int]:
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            if name in producer or name in given:
                raise ModelError(
                    f"Node {node.name!r} writes {name!r}, which is already defined. Give each value one name."
                )
            if name:
                producer[name] = index
    if odd := [name for name in (*given, *producer) if isinstance(name, bytes)]:
        raise ModelError(f"The value name {min(odd)!r} is not UTF-8. Export the model again.")
    return producer


def _order(nodes: list[NodeProto], waits_for: list[list[int]]) -> list[int]:
    followers: list[list[int]] = [[] for _ in nodes]
    for index, waits in enumerate(waits_for):
        for earlier in waits:
            followers[earlier].append(index)
    order = topological_order(followers)
    if len(order) == len(nodes):
        return order
    trail: dict[int, int] = {}
    stuck = set(range(len(nodes))).difference(order)
    index = min(stuck)
    while index not in trail:
        trail[index] = len(trail)
        index = next(earlier for earlier in waits_for[index] if earlier in stuck)
    cycle = [nodes[member].name for member in list(trail)[trail[index] :]]
    raise ModelError(
        f"The graph has a cycle through the nodes {listing(cycle[::-1])}. Express repetition with a Loop."
    )
