"""From what the user hands over to a source that is ready to plan."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto

from ...passes.fix import fix_inputs
from ...passes.inline import History, inline_functions
from ...passes.propagate import propagate
from .load import OnnxModel, load_model
from .source import OnnxSource


def read_onnx(
    model: OnnxModel,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> OnnxSource:
    """Load, inline, fix the inputs and fold. The caller's model is untouched."""
    proto = load_model(model)
    history = inline_functions(proto)
    fix_inputs(proto, shapes or {}, constants or {})
    return prepare(proto, history)


def prepare(model: ModelProto, history: History | None = None) -> OnnxSource:
    """A source from a loaded, inlined model, which it takes over and changes."""
    history = history or History()
    return OnnxSource(model, propagate(model, history), history)
