"""The ONNX files of a plan. All submodels, those of bodies too, share one file of weights."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper

from ..errors import SavedPlanError
from ..files import digest, file_digest
from ..formats.onnx.merge import frame_of, merge_submodels, merged_source
from ..formats.onnx.save import write_weight
from ..formats.onnx.source import OnnxSource
from ..formats.onnx.weights import SMALL_BYTES, all_tensors, extent, is_external, set_extent, tensor_type
from ..passes.inline import History
from ..plan import Plan
from .folder import Files, Folder, locate
from .pieces import Models, pieces
from .records import Record, fates_of

_PAGE = 4096
_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")


def write_models(plans: Sequence[Plan], folder: Folder) -> Iterator[Models]:
    """Write the files of each plan. Memory does not grow with external weights."""
    sources = [cast(OnnxSource, plan.problem.source) for plan in plans]
    weights = _Weights()
    with folder.scratch(".bin") as scratch:
        with scratch.open("wb") as file:
            for source in sources:
                weights.add(source.model, file)
        name = folder.keep("weights", scratch)[0] if weights.offsets else ""

    def put(label: str, model: ModelProto) -> str:
        weights.refer(model, name)
        return folder.put(label, ".onnx", model.SerializeToString())

    number = 0
    for plan, source in zip(plans, sources, strict=True):
        steps = []
        for submodel in pieces(plan, source):
            steps.append({"model": put(f"step-{number:03}", submodel.model)})
            number += 1
        yield Models(steps, {"frame": put("frame", frame_of(source))})


class _Weights:
    """Where each distinct content lies in the file of weights."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self._external: dict[tuple[str, int, int], str] = {}

    def add(self, model: ModelProto, file: BinaryIO) -> None:
        for tensor in filter(_is_large, all_tensors(model)):
            tensor = _raw(tensor)
            if (content := self._content(tensor)) not in self.offsets:
                self.offsets[content] = file.seek(-file.tell() % _PAGE, os.SEEK_CUR)
                write_weight(tensor, file)

    def refer(self, model: ModelProto, location: str) -> None:
        """Make the large tensors of `model` refer to the file."""
        for tensor in filter(_is_large, all_tensors(model)):
            offset = self.offsets[self._content(_raw(tensor))]
            set_extent(tensor, location, offset, tensor_type(tensor).nbytes)
            for name in _TYPED_FIELDS:
                tensor.ClearField(name)  # type: ignore[arg-type]

    def _content(self, tensor: TensorProto) -> str:
        if not is_external(tensor):
            return digest(tensor.raw_data)
        if (where := extent(tensor)) not in self._external:
            self._external[where] = file_digest(*where)
        return self._external[where]


def _is_large(tensor: TensorProto) -> bool:
    return is_external(tensor) or (
        tensor.data_type != TensorProto.STRING and tensor_type(tensor).nbytes > SMALL_BYTES
    )


def _raw(tensor: TensorProto) -> TensorProto:
    if is_external(tensor) or tensor.HasField("raw_data"):
        return tensor
    return numpy_helper.from_array(numpy_helper.to_array(tensor))


def read_source(folder: Path, files: Files, record: Record, core: Any) -> OnnxSource:
    """The model of one plan, merged from its files. Weights stay in theirs."""
    frame = _read(folder, files, record["frame"])
    submodels = (_read(folder, files, step["model"]) for step in record["steps"])
    history = History(dict(record["origins"]), fates_of(record))
    return merged_source(merge_submodels(frame, submodels, record["nodes"]), set(record["copied"]), history)


def _read(folder: Path, files: Files, name: str) -> ModelProto:
    try:
        model = ModelProto.FromString(locate(folder, files, name).read_bytes())
    except DecodeError:
        raise SavedPlanError(f"its file {name!r} is no ONNX model") from None
    real: dict[str, str] = {}
    for tensor in filter(is_external, all_tensors(model)):
        location, offset, length = extent(tensor)
        if location not in real:
            real[location] = str(locate(folder, files, location).resolve(strict=True))
        if length != tensor_type(tensor).nbytes or not 0 <= offset <= files[location]["bytes"] - length:
            raise SavedPlanError(f"weight {tensor.name!r} of {name!r} does not lie within {location!r}")
        set_extent(tensor, real[location], offset, length)
    return model
