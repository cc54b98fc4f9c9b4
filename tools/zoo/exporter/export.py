"""Exports one architecture with the defaults of torch's exporter, and checks the file against torch.

python -m exporter.export NAME MODEL.onnx INPUTS.npz
"""

import sys

import numpy as np
import onnxruntime
import torch

from .architectures import ARCHITECTURES


class _Fields(torch.nn.Module):
    """Calls a model with named arguments, and returns chosen fields of its result."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(result[name] for name in self.outputs)


@torch.no_grad()
def export(name: str, model_path: str, inputs_path: str) -> None:
    torch.manual_seed(0)
    model, inputs, outputs = ARCHITECTURES[name]()
    module = _Fields(model, list(inputs), outputs).eval()
    values = tuple(torch.from_numpy(value) for value in inputs.values())
    torch.onnx.export(module, values, model_path, input_names=list(inputs), output_names=list(outputs))
    exported = onnxruntime.InferenceSession(model_path).run(None, inputs)
    for got, expected in zip(exported, module(*values), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))
    np.savez(inputs_path, **inputs)


if __name__ == "__main__":
    export(*sys.argv[1:])
