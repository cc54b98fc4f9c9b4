"""The plugin for `onnx.reference`, the interpreter in numpy that comes with the onnx package.

It is slow. It folds constants and serves as the reference where ONNX Runtime is not installed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..contract import Backend, Capabilities, CompileOptions, Plugin, Refusal, Submodel, Unavailable
from ..messages import plain_words
from ..tensors import numpy_type, owned

_NAME = "REFERENCE"
_CHANGED_IN_OPSET_13 = ("Softmax", "LogSoftmax", "Hardmax")
"""The interpreter computes these as opset 13 defines them, whatever the model's opset is."""


class OnnxReferencePlugin(Plugin):
    """Its one device is not listed among those of the machine, but it can be asked for by name."""

    def devices(self) -> list[str]:
        return []

    def known_devices(self) -> list[str]:
        return [_NAME]

    def open(self, name: str, options: Mapping[str, Any]) -> Backend:
        if name != _NAME:
            raise Unavailable(f"the onnx package has only the device {_NAME}")
        return InterpreterBackend()


class InterpreterBackend(Backend):
    def __init__(self) -> None:
        import onnx

        self.capabilities = Capabilities(
            f"ONNX:{_NAME}",
            "CPU",
            "numpy",
            onnx.__version__,
            simulated=True,
            passes_sequences=True,
            reference_for=("onnx",),
        )

    def query(self, submodel: Submodel) -> None:
        self.compile(submodel, CompileOptions())

    def compile(self, submodel: Submodel, options: CompileOptions) -> "Interpreter":
        return Interpreter(submodel.model, [port.type.dtype for port in submodel.outputs])

    def evaluate(self, model: Any) -> list[Any]:
        interpreter = Interpreter(model, [None] * len(model.graph.output))
        try:
            return interpreter.run([])
        except Exception as error:
            raise Refusal(plain_words(error)) from error

    def output_types(self, model: Any) -> dict[str, Any]:
        from onnx import shape_inference

        outputs = shape_inference.infer_shapes(model).graph.output
        return {output.name: output.type for output in outputs if output.type.tensor_type.elem_type}


class Interpreter:
    """Runs an ONNX model in numpy, and gives each output the element type that `dtypes` states for it."""

    def __init__(self, model: Any, dtypes: Sequence[str | None]) -> None:
        from onnx import version_converter
        from onnx.reference import ReferenceEvaluator

        from ..onnx_model import all_nodes, embed_weights, opsets, private_copy

        self._inputs, self._dtypes = [value.name for value in model.graph.input], dtypes
        try:
            model = embed_weights(private_copy(model))
            changed = any(node.op_type in _CHANGED_IN_OPSET_13 for node in all_nodes(model.graph.node))
            if changed and opsets(model).get("", 13) < 13:
                model = version_converter.convert_version(model, 13)
            self._evaluator = ReferenceEvaluator(model)
        except Exception as error:
            raise Refusal(plain_words(error)) from error

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            results = self._evaluator.run(None, dict(zip(self._inputs, inputs, strict=True)))
        return [
            np.array(value, dtype and numpy_type(dtype), order="C")
            if isinstance(value, np.ndarray | np.generic)
            else owned(value)
            for value, dtype in zip(results, self._dtypes, strict=True)
        ]
