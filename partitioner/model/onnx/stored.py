"""Writes and reads a plan's ONNX files. All submodels, those of bodies too, share one file of weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from runtime.onnx_model import all_tensors, extent, is_external, set_extent

from ...core.errors import SavedPlanError
from ...core.plan import PlanData
from ...plumbing.files import digest, file_digest
from ..folder import Folder
from ..stored import ModelFiles, StepFiles, StoredModel, step_submodels
from .merge import frame_of, merge_submodels, merged_model
from .model import OnnxModel
from .save import as_raw, is_large, seek_next_page, write_weight
from .weights import tensor_type

_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")


def write_models(plans: Sequence[PlanData], folder: Folder) -> Iterator[ModelFiles]:
    """Write the files of each plan. Memory does not grow with external weights."""
    models = [cast(OnnxModel, plan.model) for plan in plans]
    weights = _Weights()
    with folder.scratch(".bin") as scratch:
        with scratch.open("wb") as file:
            for whole in models:
                weights.add(whole.proto, file)
        name = folder.keep("weights", scratch)[0] if weights.offsets else ""

    def put(label: str, model: ModelProto) -> str:
        weights.refer(model, name)
        return folder.put(label, ".onnx", model.SerializeToString())

    number = 0
    for plan, whole in zip(plans, models, strict=True):
        steps = []
        for submodel in step_submodels(plan):
            steps.append(StepFiles(put(f"step-{number:03}", submodel.model)))
            number += 1
        yield ModelFiles(steps, frame=put("frame", frame_of(whole)))


class _Weights:
    """Records where each distinct content lies in the file of weights."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self._external: dict[tuple[str, int, int], str] = {}

    def add(self, model: ModelProto, file: BinaryIO) -> None:
        for tensor in filter(is_large, all_tensors(model)):
            tensor = as_raw(tensor)
            if (content := self._content(tensor)) not in self.offsets:
                self.offsets[content] = seek_next_page(file)
                write_weight(tensor, file)

    def refer(self, model: ModelProto, location: str) -> None:
        """Make the large tensors of `model` refer to the file."""
        for tensor in filter(is_large, all_tensors(model)):
            offset = self.offsets[self._content(as_raw(tensor))]
            set_extent(tensor, location, offset, tensor_type(tensor).nbytes)
            for name in _TYPED_FIELDS:
                tensor.ClearField(name)  # type: ignore[arg-type]

    def _content(self, tensor: TensorProto) -> str:
        if not is_external(tensor):
            return digest(tensor.raw_data)
        if (where := extent(tensor)) not in self._external:
            self._external[where] = file_digest(*where)
        return self._external[where]


def read_model(folder: Folder, stored: StoredModel, core: Any) -> OnnxModel:
    """Merge the files of one plan into its model. The weights stay in their file."""
    frame = _read(folder, stored.files.frame or "")
    submodels = (_read(folder, step.model) for step in stored.files.steps)
    return merged_model(merge_submodels(frame, submodels, stored.nodes), stored.copied, stored.provenance)


def _read(folder: Folder, name: str) -> ModelProto:
    try:
        model = ModelProto.FromString(folder.locate(name).read_bytes())
    except DecodeError:
        raise SavedPlanError(f"its file {name!r} is no ONNX model") from None
    real: dict[str, str] = {}
    for tensor in filter(is_external, all_tensors(model)):
        location, offset, length = extent(tensor)
        if location not in real:
            real[location] = str(folder.locate(location).resolve(strict=True))
        if length != tensor_type(tensor).nbytes or not 0 <= offset <= folder.files[location].size - length:
            raise SavedPlanError(f"weight {tensor.name!r} of {name!r} does not lie within {location!r}")
        set_extent(tensor, real[location], offset, length)
    return model
