"""Submodels from ONNX text, and the devices to try them on."""

import onnx
import onnx.parser
import pytest

from affinity.graph import ValueType
from runtime import Backend, Port, Submodel, Unavailable, open_backend

CPUS = ["OV:CPU", "ORT:CPU"]
PLUGINS = ["ORT:WEBGPU", "ORT:QNN"]


def backend(name: str, **options) -> Backend:
    try:
        return open_backend(name, options)
    except Unavailable as error:
        if name in CPUS:
            raise
        pytest.skip(f"{name}: {error}")


def parsed(text: str, opset: int = 21) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3]> {text}')


def submodel(model: str | onnx.ModelProto) -> Submodel:
    model = parsed(model) if isinstance(model, str) else model
    return Submodel(
        "onnx", model, tuple(map(_port, model.graph.input)), tuple(map(_port, model.graph.output))
    )


def _port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.HasField("tensor_type"):
        return Port(value.name, ValueType(kind=value.type.WhichOneof("value").removesuffix("_type")))
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    dims = tuple(d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return Port(value.name, ValueType(dtype, dims if tensor.HasField("shape") else None))
