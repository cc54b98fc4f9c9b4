"""Walks the nested graphs and the stored weights of an ONNX model, for both backends and the reader."""

import mmap
import os
from collections.abc import Iterable, Iterator
from weakref import WeakValueDictionary

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    numpy_helper,
)

_mappings: WeakValueDictionary[tuple[str, int, int, int], mmap.mmap] = WeakValueDictionary()


_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


def bodies(node: NodeProto) -> list[GraphProto]:
    """Return the graphs that `node` holds in its attributes."""
    found: list[GraphProto] = []
    for attribute in node.attribute:
        if attribute.type == _GRAPH and not attribute.ref_attr_name:
            found.append(attribute.g)
        elif attribute.type == _GRAPHS:
            found.extend(attribute.graphs)
    return found


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield `graph` and its bodies at any depth, outer ones first."""
    found = [graph]
    for current in found:
        yield current
        for node in current.node:
            found.extend(bodies(node))


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield `nodes`, then the nodes of their bodies at any depth."""
    found = list(nodes)
    for node in found:
        yield node
        for body in bodies(node):
            found.extend(body.node)


def holders(graph: GraphProto) -> Iterator[tuple[NodeProto, NodeProto]]:
    """Yield each node at any depth, paired with the top-level node that holds it, or with itself."""
    return ((node, top) for top in graph.node for node in all_nodes([top]))


def opsets(model: ModelProto) -> dict[str, int]:
    """Return the version of each imported domain. The standard domain is `""`."""
    return {entry.domain: entry.version for entry in model.opset_import}


def every_node(model: ModelProto) -> Iterator[NodeProto]:
    """Yield the nodes of a model's graph and of its functions, at any depth."""
    return all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])


def tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    """Yield the tensors that `nodes` hold in attributes and as their bodies' initializers, one level deep."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.TENSOR and attribute.HasField("t"):
                yield attribute.t
            elif attribute.type == AttributeProto.TENSORS:
                yield from attribute.tensors
            elif attribute.type == AttributeProto.GRAPH:
                yield from attribute.g.initializer


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield every dense tensor that `model` stores, at any depth."""
    yield from model.graph.initializer
    yield from tensors_in(every_node(model))


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_tensors(model: ModelProto) -> list[TensorProto]:
    """Return the tensors, at any depth, whose content is in a file."""
    return list(filter(is_external, all_tensors(model)))


def extent(tensor: TensorProto) -> tuple[str, int, int]:
    """Return the file, offset and length of an external weight that `locate_weights` has seen."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries["location"], int(entries["offset"]), int(entries["length"])


def set_extent(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Make `tensor` refer to bytes in a file."""
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def mapped_bytes(tensor: TensorProto) -> np.ndarray:
    """Return the content of an external tensor, mapped into memory. Nothing is read until it is used."""
    location, offset, length = extent(tensor)
    if not length:
        return np.empty(0, np.uint8)
    # Each file is mapped only once, since each mapping holds a file descriptor.
    status = os.stat(location)
    key = (location, status.st_ino, status.st_size, status.st_mtime_ns)
    mapping = _mappings.get(key)
    if mapping is None:
        with open(location, "rb") as file:
            mapping = _mappings[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, np.uint8, length, offset)


def embed(tensor: TensorProto) -> None:
    """Read an external weight into its proto."""
    tensor.raw_data = mapped_bytes(tensor).tobytes()
    del tensor.external_data[:]
    tensor.ClearField("data_location")


def embed_weights(model: ModelProto) -> ModelProto:
    """Read every external weight into `model`, which then stands alone, and return it."""
    for tensor in external_tensors(model):
        embed(tensor)
    return model


def dense_tensor(sparse: SparseTensorProto) -> TensorProto:
    """Return a sparse weight as an ordinary one."""
    values, indices = (numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return numpy_helper.from_array(dense, sparse.values.name)


def release_mapped_pages() -> None:
    """Take mapped weights out of this process's resident memory. Those that are read again come back."""
    for mapping in list(_mappings.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def private_copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy
