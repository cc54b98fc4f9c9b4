"""A `ValueInfo` holds what propagation knows of a value."""

from collections.abc import MutableMapping
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, TypeProto, numpy_helper

from affinity.graph import ValueType

from .types import type_proto, value_type
from .weights import SMALL_BYTES, tensor_array, tensor_type

HOLE = -(2**62) - 12345
"""Stands for an element that is known only at run time, in a partly known shape."""


@dataclass(frozen=True, slots=True, eq=False)
class ValueInfo:
    type: ValueType
    container: TypeProto | None = None
    """The exact type of a sequence, optional or map."""
    tensor: TensorProto | None = None
    """The content, for a weight or a folded value."""
    constant: bool = False
    """The value follows from weights alone, whether it is folded or not."""
    partial: np.ndarray | None = None
    """The elements of a short int64 vector or scalar that is partly known, with `HOLE`s for the rest."""

    @classmethod
    def of_type(cls, proto: TypeProto) -> "ValueInfo":
        known = value_type(proto)
        return cls(known, None if known.kind == "tensor" else proto)

    @classmethod
    def of_tensor(cls, tensor: TensorProto) -> "ValueInfo":
        return cls(tensor_type(tensor), tensor=tensor, constant=True)

    @classmethod
    def of_array(cls, array: np.ndarray) -> "ValueInfo":
        return cls.of_tensor(numpy_helper.from_array(array))

    @property
    def proto(self) -> TypeProto:
        return type_proto(self.type) if self.container is None else self.container

    def small(self) -> np.ndarray | None:
        """Return the content if it is known and small, else None."""
        if self.tensor is None or self.type.nbytes > SMALL_BYTES:
            return None
        return tensor_array(self.tensor)

    def typed(self) -> "ValueInfo":
        """Return a value of the same type, with nothing known of its content."""
        return ValueInfo(self.type, self.container)

    def shaped(self, shape: tuple[int | str | None, ...] | None) -> "ValueInfo":
        """Return a value of this element type and another shape. A container loses its elements' shape."""
        if self.container is None:
            return ValueInfo(ValueType(self.type.dtype, shape))
        return ValueInfo.of_type(_shapeless(self.container))


Scope = MutableMapping[str, ValueInfo]
NOTHING = ValueInfo(ValueType())


def either(first: ValueInfo, second: ValueInfo) -> ValueInfo:
    """Return what is known of a value that may be either of the two."""
    if first.type == second.type:
        return first.typed()
    if first.type.dtype is None or second.type.dtype is None:
        return (second if first.type.dtype is None else first).shaped(None)
    if first.type.kind != second.type.kind:  # A Loop may carry a value into an optional.
        return (first if first.type.kind == "optional" else second).shaped(None)
    one, other = first.type.shape, second.type.shape
    if one is None or other is None or len(one) != len(other):
        return first.shaped(None)
    return first.shaped(tuple(a if a == b else None for a, b in zip(one, other, strict=True)))


def _shapeless(proto: TypeProto) -> TypeProto:
    inner = copy = TypeProto()
    copy.CopyFrom(proto)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return copy
