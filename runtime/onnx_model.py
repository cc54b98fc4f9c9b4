"""What both runtimes need to know of an ONNX submodel: its nested graphs and where its weights lie."""

import mmap
import os
from collections.abc import Iterator
from weakref import WeakValueDictionary

import numpy as np
import onnx

_mappings: WeakValueDictionary[tuple[str, int, int, int], mmap.mmap] = WeakValueDictionary()


def nested_nodes(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Each node at any depth, with the top-level node that holds it (or itself)."""
    for top in graph.node:
        pending = [top]
        while pending:
            node = pending.pop()
            yield node, top
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    pending.extend(attribute.g.node)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node, _ in nested_nodes(graph):
        yield from (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH)


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The weights and attributes, at any depth, whose content is in a file."""
    tensors: list[onnx.TensorProto] = []
    for graph in all_graphs(model.graph):
        tensors.extend(graph.initializer)
        tensors.extend(part for s in graph.sparse_initializer for part in (s.values, s.indices))
        tensors.extend(a.t for node in graph.node for a in node.attribute if a.type == a.TENSOR)
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def mapped_bytes(tensor: onnx.TensorProto) -> np.ndarray:
    """The content of an external tensor. Nothing is read until it is used."""
    where = {entry.key: entry.value for entry in tensor.external_data}
    if not int(where["length"]):
        return np.empty(0, np.uint8)
    # One mapping for each file, since each holds a file descriptor.
    status = os.stat(where["location"])
    key = (where["location"], status.st_ino, status.st_size, status.st_mtime_ns)
    mapping = _mappings.get(key)
    if mapping is None:
        with open(where["location"], "rb") as file:
            mapping = _mappings[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, np.uint8, int(where["length"]), int(where["offset"]))


def let_go_of_pages() -> None:
    """Take mapped weights out of this process's resident memory. Those that are read again come back."""
    for mapping in list(_mappings.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def private_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
