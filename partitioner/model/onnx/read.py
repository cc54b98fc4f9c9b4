"""Turns the ONNX model that the user hands over into one that is ready to be planned."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto

from ...core.model import Provenance
from .fix_inputs import fix_inputs
from .inline import inline_functions
from .load import OnnxInput, load_model
from .model import OnnxModel
from .precision.halves import half_named
from .precision.opset import raise_opset
from .types import value_info


class OnnxDraft:
    """A `Draft` in ONNX."""

    def __init__(self, model: OnnxInput) -> None:
        self._proto, self._provenance = load_model(model), Provenance()

    def inline_functions(self) -> None:
        self._provenance = inline_functions(self._proto)

    def allow_precisions(self, precisions: Sequence[str]) -> None:
        for precision in precisions:
            raise_opset(self._proto, half_named(precision))  # If it fails, nodes stay float32 and say why.

    def specialize(self, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]) -> None:
        fix_inputs(self._proto, shapes, constants)

    def fold(self) -> OnnxModel:
        return OnnxModel.folded(self._proto, self._provenance)


def with_every_if_lowered(model: OnnxModel) -> OnnxModel:
    """Use up a model, and return it with each If lowered that safely can be, for use with other tools."""
    proto: ModelProto = model.proto
    lowered = OnnxModel.folded(proto, model.provenance, lambda name: True)
    del proto.graph.value_info[:]  # Exporters' stale dimensions would contradict what is now fixed.
    for output in proto.graph.output:
        if (info := lowered.infos[output.name]).type.shape is not None:
            output.CopyFrom(value_info(output.name, info.proto))
    return lowered
