"""Locates external weights, reads any weight, and makes sparse weights dense."""

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from affinity.graph import ValueType
from runtime.onnx_model import (
    bodies,
    dense_tensor,
    embed,
    every_node,
    extent,
    external_tensors,
    is_external,
    mapped_bytes,
    set_extent,
)

from ...core.errors import ModelError
from ...plumbing.text import size
from .types import dtype_name

MAX_DENSE_BYTES = 2**31 - 1
SMALL_BYTES = 4096
"""Planning reads the content of a weight only up to this size."""


def tensor_type(tensor: TensorProto) -> ValueType:
    return ValueType(dtype_name(tensor.data_type), tuple(tensor.dims))


def tensor_bytes(tensor: TensorProto) -> np.ndarray:
    """Return the bytes of an external weight, mapped read-only from its file."""
    try:
        return mapped_bytes(tensor)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Weight {tensor.name!r} can no longer be read from {extent(tensor)[0]!r}: {error}. "
            "Restore that file."
        ) from error


def tensor_array(tensor: TensorProto) -> np.ndarray:
    """Return the content of a weight. An external one is mapped, not read, unless its elements are packed."""
    if is_external(tensor):
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = tensor_bytes(tensor)
        if data.size == math.prod(tensor.dims) * dtype.itemsize and tensor_type(tensor).nbytes == data.size:
            return np.asarray(data).view(dtype).reshape(tuple(tensor.dims))
        tensor = TensorProto(
            name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()
        )
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(
            f"Weight {tensor.name!r} does not hold a {tensor_type(tensor)}: {error}. Export the model again."
        ) from error


def locate_weights(model: ModelProto, path: Path | None) -> None:
    """Check each external weight of the model at `path`, and make its location absolute.

    Small ones are read in, since runtimes need shapes and axes inside the model.
    """
    files: dict[str, tuple[str, int]] = {}
    for tensor in external_tensors(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            found = _find_file(tensor.name, location, path)
            files[location] = str(found), found.stat().st_size
        file, available = files[location]
        needed = tensor_type(tensor).nbytes
        offset, length = entries.get("offset") or "0", entries.get("length") or str(needed)
        if not (offset.isdecimal() and length.isdecimal() and int(length) in (0, needed)):
            raise ModelError(
                f"Weight {tensor.name!r} states offset {offset!r} and length {length!r}, but a "
                f"{tensor_type(tensor)} takes {needed:,} bytes. Export the model again."
            )
        if int(offset) + needed > available:
            raise ModelError(
                f"Weight {tensor.name!r} ends at byte {int(offset) + needed:,} of {location!r}, which has "
                f"only {available:,}. The file is truncated or a Git LFS pointer: download it again."
            )
        set_extent(tensor, file, int(offset), needed)
        if needed <= SMALL_BYTES:
            embed(tensor)


def _find_file(weight: str, location: str, model_path: Path | None) -> Path:
    """Find a weight's file. Its location must stay in the model's folder, but links there are followed."""
    if model_path is None:
        raise ModelError(
            f"Weight {weight!r} is stored outside the model, in {location!r}, and a model in memory has no "
            "folder to look in. Pass the model's path instead."
        )
    stated = PureWindowsPath(location)
    normal = os.path.normpath(stated.as_posix())
    if not location or "\0" in location or stated.anchor or normal.split(os.sep)[0] == "..":
        raise ModelError(
            f"Weight {weight!r} states the location {location!r}, which leaves the model's folder. "
            "Save the model again with its weights beside it."
        )
    for folder in (model_path.parent, model_path.resolve().parent):
        if os.path.isfile(folder / normal):
            return (folder / normal).resolve()
    raise ModelError(
        f"Weight {weight!r} is stored in {location!r}, which is missing from {str(model_path.parent)!r}. "
        "Copy that file beside the model."
    )


def densify(model: ModelProto) -> None:
    """Make sparse weights ordinary ones in place, as ONNX Runtime does when it loads a model."""
    graphs = [model.graph]
    for node in every_node(model):
        graphs.extend(bodies(node))
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("sparse_tensor"):
            dense = _dense(node.attribute[0].sparse_tensor)
            node.attribute[0].CopyFrom(helper.make_attribute("value", dense))
    for graph in graphs:
        graph.initializer.extend(_dense(sparse) for sparse in graph.sparse_initializer)
        del graph.sparse_initializer[:]


def _dense(sparse: SparseTensorProto) -> TensorProto:
    name = sparse.values.name
    if is_external(sparse.values) or is_external(sparse.indices):
        raise ModelError(f"Sparse weight {name!r} is stored outside the model. Save it inside, or dense.")
    if math.prod(sparse.dims) * tensor_array(sparse.values).itemsize > MAX_DENSE_BYTES:
        raise ModelError(
            f"Sparse weight {name!r} would take over {size(MAX_DENSE_BYTES + 1)} when dense. "
            "Store it dense, as an external weight."
        )
    try:
        return dense_tensor(sparse)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"Sparse weight {name!r} is malformed: {error}. Export the model again.") from error
