"""A model with its control flow rewritten, for use with other tools."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto

from ..errors import ModelError
from ..formats.onnx.load import OnnxModel
from ..formats.onnx.read import read_onnx, with_lowered
from ..formats.onnx.source import OnnxSource
from ..formats.onnx.types import value_info
from ..formats.onnx.weights import embed_weights
from ..formats.reading import format_of


class _Every(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return True


def lower_control_flow(
    model: OnnxModel,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> ModelProto:
    """A copy of an ONNX model in which each If, Loop and Scan is plain nodes wherever that is safe.

    A known If is its branch, a short known loop is unrolled, and another If is both branches and a Where.
    Functions are inlined, constants are folded, and all weights are inside the result.
    """
    return embed_weights(lowered(model, shapes, constants).model)


def lowered(
    model: OnnxModel, shapes: Mapping[str, Sequence[int]] | None, constants: Mapping[str, Any] | None
) -> OnnxSource:
    """Its fates and `declined` say what was done, and what was not."""
    if format_of(model) != "onnx":
        raise ModelError("Only ONNX models are lowered. Pass the ONNX file.")
    source = with_lowered(read_onnx(model, shapes, constants), _Every())[0]
    graph = source.model.graph
    del graph.value_info[:]  # Exporters' stale dimensions would contradict what is now fixed.
    for output in graph.output:
        if (fact := source.facts[output.name]).type.shape is not None:
            output.CopyFrom(value_info(output.name, fact.proto))
    return source
