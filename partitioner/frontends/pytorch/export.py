"""Runs torch's exporters: from a module to a program, and from a program to an ONNX file."""

import logging
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch

from ...core.errors import ModelError, PartitionerError, warn
from ...model.torch_tensors import FROM_TORCH
from ...plumbing import progress
from ...plumbing.files import TemporaryFolder
from .names import NodeNames, name_ports

_TURN = threading.RLock()
"""Tracing changes torch's global state, so one thread exports at a time."""

_RANDOM = ("Bernoulli", "Multinomial", "Random")


class OnnxFile:
    """A temporary ONNX file. Plans map its weights, so it has to stay for as long as they do."""

    def __init__(self) -> None:
        self._folder = TemporaryFolder()
        self.path = self._folder.path / "model.onnx"

    def keep_for(self, keeper: Any) -> None:
        """Keep the file until `keeper` is gone."""
        weakref.finalize(keeper, id, self)  # A finalizer holds on to its arguments.


@contextmanager
def exporting(label: str, advice: str) -> Iterator[None]:
    """Set torch up for exporting, and turn a failure into a `ModelError` that gives its first cause."""
    progress.report("Exporting the model")
    with _TURN, torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")  # It is torch's own.
        try:
            yield
        except PartitionerError:
            raise
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            words = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
            raise ModelError(f"torch cannot export {label}: {words:.400}. {advice}") from error


def translate(program: torch.export.ExportedProgram, label: str) -> torch.onnx.ONNXProgram:
    """Translate a program into ONNX ops. Raise `ModelError` for what would no longer do the same."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if _trains(node):
                raise ModelError(
                    f"{label} runs {node.target} in training mode, and plans are for inference. "
                    "Call eval() on the model."
                )
    registration = logging.getLogger("torch.onnx._internal.exporter._registration")
    registration.addFilter(_is_of_use)
    try:
        translated = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
    finally:
        registration.removeFilter(_is_of_use)
    ports = translated.exported_program.graph_signature
    for node in translated.exported_program.graph.nodes:
        value = node.meta.get("val")
        if node.name in (*ports.user_inputs, *ports.user_outputs) and getattr(value, "is_complex", bool)():
            raise ModelError(
                f"{label} takes or returns the complex tensor {node.name!r}, which ONNX's ops do not. "
                "Pass it as torch.view_as_real gives it."
            )
    return translated


def _is_of_use(record: logging.LogRecord) -> bool:
    """Every export would say four times that torchvision is absent, which a model that needs it rules out."""
    return not record.getMessage().startswith("torchvision is not installed")


def _trains(node: torch.fx.Node) -> bool:
    """Tell whether a node drops values at random, or updates running statistics."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    names = (argument.name for argument in node.target._schema.arguments)
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    active = given.get("train") or given.get("training") or given.get("use_input_stats")
    return bool(given.get("dropout_p") or (active and any(map(given.get, ("p", "dropout", "running_mean")))))


def changed_by(translated: torch.onnx.ONNXProgram) -> list[str]:
    """Return the inputs and weights that a program changes in place. The ONNX model leaves that out."""
    specs = translated.exported_program.graph_signature.output_specs
    return [spec.target for spec in specs if spec.kind.name.endswith("MUTATION")]


def write(
    translated: torch.onnx.ONNXProgram, label: str, inputs: Sequence[str], outputs: Sequence[str]
) -> OnnxFile:
    """Optimise and name a model, and write it with external weights, so that its size has no limit."""
    model, names = translated.model, NodeNames(translated.model)
    translated.optimize()
    name_ports(model, inputs, outputs)
    names.apply()
    model.graph.name = FROM_TORCH + label
    if drawing := next((node for node in model.graph.all_nodes() if node.op_type.startswith(_RANDOM)), None):
        warn(
            f"Node {drawing.name!r} draws random numbers on its device, so torch's seed has no effect on it."
        )
    file = OnnxFile()
    ir.save(model, file.path, external_data=f"{file.path.name}.data")
    return file
