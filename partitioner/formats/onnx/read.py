"""From what the user hands over to a source that is ready to plan."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from onnx import ModelProto

from runtime.onnx_model import private_copy

from ...passes.control import Outcome, rewrite_control_flow
from ...passes.fix import fix_inputs
from ...passes.inline import History, inline_functions
from ...passes.precision.halves import half_named
from ...passes.precision.opset import raise_opset
from ...passes.propagate import propagate
from .load import OnnxModel, load_model
from .source import OnnxSource


def read_onnx(
    model: OnnxModel,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    precisions: Iterable[str] = (),
) -> OnnxSource:
    """Load, inline, fix the inputs, fold, and resolve control flow. The caller's model is untouched.

    The opset is raised as far as the half types in `precisions` need.
    """
    proto = load_model(model)
    history = inline_functions(proto)
    for precision in precisions:
        raise_opset(proto, half_named(precision))  # If it fails, nodes stay float32 and say why.
    return _resolved(proto, history, shapes or {}, constants or {})


def with_fixed_inputs(
    source: OnnxSource, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]
) -> OnnxSource:
    """The source that `source` would be if these had been given too."""
    return _resolved(private_copy(source.model), source.history.copy(), shapes, constants)


def _resolved(
    model: ModelProto, history: History, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]
) -> OnnxSource:
    fix_inputs(model, shapes, constants)
    outcome = rewrite_control_flow(model, history)
    return OnnxSource(model, outcome.facts, history, outcome.declined)


def with_lowered(source: OnnxSource, ifs: Collection[str]) -> tuple[OnnxSource, Outcome]:
    """A source in which each of the `ifs` is both of its branches and a Where, wherever that is safe."""
    model, history = private_copy(source.model), source.history.copy()
    outcome = rewrite_control_flow(model, history, ifs.__contains__, source.declined)
    return OnnxSource(model, outcome.facts, history, outcome.declined), outcome


def prepare(model: ModelProto, history: History | None = None) -> OnnxSource:
    """A source from a loaded, inlined model, which it takes over and changes."""
    history = history or History()
    return OnnxSource(model, propagate(model, history), history)
