"""Telling the formats apart, and importing only the one that is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import progress
from ..errors import ModelError
from .source import Source

if TYPE_CHECKING:
    from ..devices import Target


def format_of(model: Any) -> str:
    """`onnx` or `openvino`."""
    if isinstance(model, str | os.PathLike):
        return "openvino" if str(os.fspath(model)).lower().endswith(".xml") else "onnx"
    kind = type(model)
    if kind.__name__ == "Model" and kind.__module__.startswith("openvino"):
        return "openvino"
    if isinstance(model, bytes | bytearray | memoryview) or kind.__name__ == "ModelProto":
        return "onnx"
    raise ModelError(
        f"A {kind.__name__} is no model. Pass a path, bytes, an onnx.ModelProto or an openvino.Model."
    )


def read_source(
    model: Any,
    shapes: Mapping[str, Sequence[int]],
    constants: Mapping[str, Any],
    targets: Sequence[Target],
    core: Any = None,
) -> Source:
    progress.report("Reading the model")
    if format_of(model) == "openvino":
        from .openvino import read_openvino

        return read_openvino(model, shapes, constants, core)
    from .onnx.read import read_onnx

    return read_onnx(model, shapes, constants, sorted({t.precision for t in targets if t.precision}))
