"""Converts between ONNX's types and the graph's."""

from functools import cache

from onnx import TensorProto, TensorShapeProto, TypeProto, ValueInfoProto, helper

from affinity.graph import Dimension, ValueType

UNKNOWN = ValueType()


@cache
def dtype_name(code: int) -> str | None:
    """Return the graph's name for an ONNX element type, or None if it is undefined."""
    if code == TensorProto.STRING:
        return "string"
    try:
        return helper.tensor_dtype_to_np_dtype(code).name
    except KeyError:
        return None


@cache
def dtype_code(name: str) -> int:
    return next(code for code in TensorProto.DataType.values() if dtype_name(code) == name)


def value_type(proto: TypeProto) -> ValueType:
    """Return the graph's form of an ONNX type. A container gives its outermost kind and its tensors' type."""
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        tensor = proto.tensor_type
        shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
        return ValueType(dtype_name(tensor.elem_type), shape)
    if kind in ("sequence_type", "optional_type", "map_type"):
        container = getattr(proto, kind)
        inner = value_type(container.value_type if kind == "map_type" else container.elem_type)
        return ValueType(inner.dtype, inner.shape, kind.removesuffix("_type"))
    return UNKNOWN


def _dimension(dim: TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?") else dim.dim_param


def type_proto(known: ValueType) -> TypeProto:
    """Return the ONNX type of a tensor. It is empty if the element type is unknown, and never guessed."""
    if known.dtype is None:
        return TypeProto()
    return helper.make_tensor_type_proto(dtype_code(known.dtype), known.shape)


def value_info(name: str, proto: TypeProto) -> ValueInfoProto:
    return ValueInfoProto(name=name, type=proto) if proto.WhichOneof("value") else ValueInfoProto(name=name)
