"""Defines the functions that return a changed ONNX model, for use with other tools."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import ModelProto

from runtime.onnx_model import embed_weights

from ..core.errors import ModelError
from ..driver import read_model
from ..model.formats import format_of
from ..model.onnx.load import OnnxInput
from ..model.onnx.model import OnnxModel
from ..model.onnx.precision.conversion import convert_model
from ..model.onnx.read import with_every_if_lowered
from ..model.signature import Samples


def convert_precision(
    model: OnnxInput,
    precision: str = "fp16",
    keep: str | Iterable[str] = (),
    samples: Samples | None = None,
    keep_io_types: bool = True,
) -> ModelProto:
    """Return a copy of an ONNX model that computes in `fp16` or `bf16`, with all its weights inside.

    Nodes that are sensitive to half precision stay float32, as do those that `keep` names (a pin's pattern,
    or `after:` and a pattern) and those whose values on `samples` would overflow or vanish. Constants beyond
    the type's range are clamped, with a warning. Local functions are inlined. This takes O(size) time, plus a
    run for each sample.
    """
    return convert_model(convertible(model), precision, keep, samples, keep_io_types)


def convertible(model: Any) -> Any:
    """Return `model` if its precision can be converted, and raise `ModelError` if not."""
    if format_of(model) != "onnx":
        raise ModelError(
            "Only ONNX models are converted. To run an OpenVINO model in half, give partition() a "
            "precision for each device."
        )
    return model


def lower_control_flow(
    model: OnnxInput,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> ModelProto:
    """Return a copy of an ONNX model with each If, Loop and Scan replaced by plain nodes where that is safe.

    An If with a known condition becomes its branch, and any other If becomes both branches and a Where. A
    short loop of known length is unrolled. Functions are inlined, constants are folded, and all weights are
    inside the result.
    """
    return embed_weights(lowered(model, shapes, constants).proto)


def lowered(
    model: OnnxInput, shapes: Mapping[str, Sequence[int]] | None, constants: Mapping[str, Any] | None
) -> OnnxModel:
    """Return the rewritten model, whose provenance tells for each If whether it was lowered or why not."""
    if format_of(model) != "onnx":
        raise ModelError("Only ONNX models are lowered. Pass the ONNX file.")
    folded: Any = read_model(model, shapes or {}, constants or {})
    return with_every_if_lowered(folded)
