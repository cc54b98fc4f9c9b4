"""Writes an ONNX model of any size as ordinary files."""

import os
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from runtime.onnx_model import all_tensors, embed_weights, extent, is_external, private_copy, set_extent

from ...plumbing.files import replacing
from .weights import SMALL_BYTES, tensor_type

_INLINE_LIMIT = 2**31 - 2**27
_PAGE = 4096
_CHUNK = 2**24


def save_model(model: ModelProto, path: str | os.PathLike[str], in_one_file: bool = False) -> Path:
    """Write `model` to `path`, atomically and without changing it.

    If it has external weights or is too large for protobuf, its weights go to `<name>.data` beside it.
    They are copied in pieces, so memory does not grow with them. With `in_one_file`, external weights are
    read in if they fit.
    """
    path = Path(path)
    tensors = list(all_tensors(model))
    external = any(map(is_external, tensors))
    if (in_one_file or not external) and sum(tensor_type(t).nbytes for t in tensors) < _INLINE_LIMIT:
        with replacing(path) as temporary:
            temporary.write_bytes(
                (embed_weights(private_copy(model)) if external else model).SerializeToString()
            )
        return path
    copy = ModelProto()
    copy.CopyFrom(model)
    weights = path.with_name(f"{path.name}.data")
    with replacing(path) as temporary, replacing(weights) as temporary_weights:
        with temporary_weights.open("wb") as file:
            for tensor in all_tensors(copy):
                if is_external(tensor) or len(tensor.raw_data) > SMALL_BYTES:
                    offset = seek_next_page(file)
                    write_weight(tensor, file)
                    set_extent(tensor, weights.name, offset, file.tell() - offset)
        temporary.write_bytes(copy.SerializeToString())
    return path


def with_weights_in(model: ModelProto, path: Path) -> ModelProto:
    """Return a copy of `model` whose large embedded weights are written to a file, and refer to it."""
    copy = private_copy(model)
    with path.open("wb") as file:
        for tensor in copy.graph.initializer:
            if is_large(tensor) and not is_external(tensor):
                data = as_raw(tensor).raw_data
                tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
                set_extent(tensor, str(path), seek_next_page(file), file.write(data))
    return private_copy(copy)  # A message keeps the memory of all that it ever held.


def is_large(tensor: TensorProto) -> bool:
    """Tell whether a tensor belongs in a file of weights."""
    return is_external(tensor) or (
        tensor.data_type != TensorProto.STRING and tensor_type(tensor).nbytes > SMALL_BYTES
    )


def as_raw(tensor: TensorProto) -> TensorProto:
    """Return `tensor`, or a copy that holds raw bytes if it holds a list of numbers."""
    if is_external(tensor) or tensor.HasField("raw_data"):
        return tensor
    return numpy_helper.from_array(numpy_helper.to_array(tensor))


def seek_next_page(file: BinaryIO) -> int:
    """Move on to the start of a page, where a weight can be mapped, and return that offset."""
    return file.seek(-file.tell() % _PAGE, os.SEEK_CUR)


def write_weight(tensor: TensorProto, file: BinaryIO) -> None:
    """Append the raw bytes of a weight, embedded or external, to `file`."""
    if not is_external(tensor):
        file.write(tensor.raw_data)
        return
    location, offset, left = extent(tensor)
    with open(location, "rb") as source:
        source.seek(offset)
        while left:
            if not (chunk := source.read(min(left, _CHUNK))):
                raise OSError(f"{location!r} ends before weight {tensor.name!r} does")
            left -= file.write(chunk)
