"""Writes an ONNX model of any size as ordinary files."""

import os
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from runtime.onnx_model import all_tensors, extent, is_external, set_extent

from ...plumbing.files import replacing
from .weights import SMALL_BYTES, tensor_type

_INLINE_LIMIT = 2**31 - 2**27
_PAGE = 4096
_CHUNK = 2**24


def save_model(model: ModelProto, path: str | os.PathLike[str]) -> Path:
    """Write `model` to `path`, atomically and without changing it.

    If it has external weights or is too large for protobuf, its weights go to `<name>.data` beside it.
    They are copied in pieces, so memory does not grow with them.
    """
    path = Path(path)
    tensors = list(all_tensors(model))
    if not any(map(is_external, tensors)) and sum(tensor_type(t).nbytes for t in tensors) < _INLINE_LIMIT:
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
        return path
    copy = ModelProto()
    copy.CopyFrom(model)
    weights = path.with_name(f"{path.name}.data")
    with replacing(path) as temporary, replacing(weights) as temporary_weights:
        with temporary_weights.open("wb") as file:
            for tensor in all_tensors(copy):
                if is_external(tensor) or len(tensor.raw_data) > SMALL_BYTES:
                    offset = file.seek(-file.tell() % _PAGE, os.SEEK_CUR)  # Aligned, so it can be mapped.
                    write_weight(tensor, file)
                    set_extent(tensor, weights.name, offset, file.tell() - offset)
        temporary.write_bytes(copy.SerializeToString())
    return path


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
