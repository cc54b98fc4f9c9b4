"""Offers `onnx.reference`, the interpreter in numpy that comes with the onnx package, as a device.

It is slow. It folds constants and serves as the reference where ONNX Runtime is not installed.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from affinity.graph import op_set

from ..contract import Backend, Capabilities, CompileOptions, Plugin, Refusal, Submodel, Unavailable
from ..messages import plain_words
from ..tensors import numpy_type, owned

_NAME = "REFERENCE"
_FOLDED = op_set(
    """Abs Add And Cast CastLike Ceil Concat ConstantOfShape Cos Div Equal Exp Expand Flatten Floor Gather
    Greater GreaterOrEqual Identity Less LessOrEqual Log Max Min Mul Neg Not Or Pow Range Reciprocal
    ReduceProd Reshape Shape Sin Size Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where"""
)
"""A wrong fold would hide from `verify`, so only these plain ops are folded. Others run on a device."""


class OnnxReferencePlugin(Plugin):
    """A plugin with one device, which is not listed among the machine's but can be asked for by name."""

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

    def may_fold(self, op: str) -> bool:
        return op in _FOLDED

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
        from onnx.reference import ReferenceEvaluator

        from ..onnx_model import embed_weights, opsets, private_copy

        self._inputs, self._dtypes = [value.name for value in model.graph.input], dtypes
        try:
            model = embed_weights(private_copy(model))
            opset = opsets(model).get("", 19)
            _mend_ops(model, opset)
            self._evaluator = ReferenceEvaluator(model, new_ops=_old_ops(opset))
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


@cache
def _old_ops(opset: int) -> list[Any]:
    """Return the ops of an old opset that the interpreter lacks, or gets wrong for unsorted axes."""
    from onnx.reference.op_run import OpRun
    from onnx.reference.ops import load_op

    class DequantizeLinear(load_op("", "DequantizeLinear")):  # type: ignore[misc]
        op_domain = ""  # Later opsets only added to this op.

    class Squeeze(OpRun):
        def _run(self, x: np.ndarray, axes: Sequence[int] = ()) -> tuple[np.ndarray]:  # type: ignore[override]
            return (np.squeeze(x, tuple(axes) or None),)

    class Unsqueeze(OpRun):
        def _run(self, x: np.ndarray, axes: Sequence[int]) -> tuple[np.ndarray]:  # type: ignore[override]
            return (np.expand_dims(x, tuple(axes)),)

    return [
        op for op, mended_in in ((DequantizeLinear, 19), (Squeeze, 13), (Unsqueeze, 13)) if opset < mended_in
    ]


def _mend_ops(model: Any, opset: int) -> None:
    """Rewrite, in place, the ops that the interpreter does not compute as the opset defines them."""
    from onnx.helper import make_attribute, make_node

    from ..onnx_model import all_graphs

    for graph in list(all_graphs(model.graph))[::-1]:
        for at, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "ConvTranspose" and any(a.name == "group" and a.i > 1 for a in node.attribute):
                raise Refusal(
                    "the interpreter miscomputes a ConvTranspose with groups, so install onnxruntime"
                )
            if node.op_type == "BatchNormalization" and opset < 14:  # It would mix in the batch's statistics.
                others = [attribute for attribute in node.attribute if attribute.name != "momentum"]
                del node.attribute[:]
                node.attribute.extend([*others, make_attribute("momentum", 1.0)])
            elif node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
                # These first flatten their input to a matrix.
                (x,), (y,), axis = node.input, node.output, next((a.i for a in node.attribute), 1)
                graph.node.insert(at + 1, make_node("Reshape", [f"{y}/rows", f"{y}/shape"], [y]))
                node.CopyFrom(make_node(node.op_type, [f"{y}/matrix"], [f"{y}/rows"], axis=1))
                graph.node.insert(at, make_node("Flatten", [x], [f"{y}/matrix"], axis=axis))
                graph.node.insert(at, make_node("Shape", [x], [f"{y}/shape"]))
