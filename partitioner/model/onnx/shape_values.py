"""Follows shapes as values: partly known vectors, and the ranks and dimensions that they imply."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from affinity.graph import Dimension

from .value_info import HOLE, ValueInfo

_LONGEST = 64
_MOVERS = frozenset({"Identity", "Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape"})
_KEEP_RANK = frozenset({"Slice", "Pad", "Tile", "Resize", "Upsample", "Split", "TopK"})
_KEEP_RANK |= {"CenterCropPad", "DFT", "MaxUnpool"}
_RANKS = {"STFT": 4, "MelWeightMatrix": 2, "BlackmanWindow": 1, "HammingWindow": 1, "HannWindow": 1}
FOLLOWED = _MOVERS | {"Shape", "Size", "Cast"}
_BROADCAST = frozenset({"GreaterOrEqual", "LessOrEqual", "Expand"})
REFINED = _KEEP_RANK | _BROADCAST | {"Reshape", "ConstantOfShape", "GatherND", *_RANKS}

Inputs = Sequence[ValueInfo | None]
Shape = tuple[Dimension, ...]


def elements(info: ValueInfo | None) -> np.ndarray | None:
    """Return a short int64 scalar or vector of known length, with a `HOLE` for each unknown element."""
    if info is None or info.type.dtype != "int64" or not info.type.static:
        return None
    shape: Any = info.type.shape
    if len(shape) > 1 or math.prod(shape) > _LONGEST:
        return None
    known = info.small() if info.partial is None else info.partial
    return np.full(shape, HOLE, np.int64) if known is None else known


def follow(node: NodeProto, inputs: Inputs) -> np.ndarray | None:
    """Return the elements that a node of shape arithmetic gives, as far as they are known."""
    op = node.op_type
    if not inputs or inputs[0] is None:
        return None
    if op in ("Shape", "Size"):
        if (shape := inputs[0].type.shape) is None:
            return None
        dims = [d if isinstance(d, int) else HOLE for d in shape]
        if op == "Size":
            return np.array(HOLE if HOLE in dims else min(math.prod(dims), 2**63 - 1), np.int64)
        return np.array(dims[_attribute(node, "start") : _attribute(node, "end")], np.int64)
    if (data := elements(inputs[0])) is None:
        return None
    try:
        return _move(node, inputs, data)
    except (IndexError, ValueError, TypeError):  # The node is invalid; its device will say so.
        return None


def _move(node: NodeProto, inputs: Inputs, data: np.ndarray) -> np.ndarray | None:
    op = node.op_type
    if op == "Identity" or (op == "Cast" and _attribute(node, "to") == TensorProto.INT64):
        return data
    if op == "Concat":
        parts = [part for part in map(elements, inputs) if part is not None]
        return np.concatenate(parts) if len(parts) == len(inputs) else None
    if op == "Cast" or any(info is not None and info.small() is None for info in inputs[1:]):
        return None
    if op == "Gather":
        return np.asarray(np.take(data, _argument(node, inputs, 1, "indices"), axis=0))
    if op == "Reshape":
        return data.reshape(_argument(node, inputs, 1, "shape"))
    if op == "Slice":
        (start,), (end,) = _argument(node, inputs, 1, "starts"), _argument(node, inputs, 2, "ends")
        return data[start:end] if _argument(node, inputs, 4, "steps") in (None, [1]) else None
    axes = _argument(node, inputs, 1, "axes")
    if op == "Unsqueeze":
        return np.expand_dims(data, tuple(axes))
    return np.squeeze(data, tuple(axes) if axes else None)


def implied_shape(node: NodeProto, inputs: Inputs) -> Shape | None:
    """Return the shape of a node's outputs where ONNX's inference gives up for lack of whole constants."""
    op = node.op_type
    if not inputs or inputs[0] is None:
        return None
    data = inputs[0].type.shape
    if op in _RANKS:
        return (None,) * _RANKS[op]
    if op in _KEEP_RANK:
        axes = _argument(node, inputs, 3, "axes") if op == "Slice" else None
        if data is None:
            return None
        kept = set(range(len(data))) - {axis % (len(data) or 1) for axis in np.ravel(axes)} if axes else ()
        return tuple(d if axis in kept else None for axis, d in enumerate(data))
    last = inputs[-1].type.shape if inputs[-1] else None
    if op == "GatherND":
        if data is None or not last or not isinstance(depth := last[-1], int):
            return None
        return (*last[:-1], *data[(_attribute(node, "batch_dims") or 0) + depth :])
    if op in ("GreaterOrEqual", "LessOrEqual"):
        return _broadcast(data, last)
    asked = elements(inputs[-1])
    if asked is None or asked.ndim != 1 or len(inputs) != (1 if op == "ConstantOfShape" else 2):
        return None
    target: list[Dimension] = [d if d >= 0 else None for d in asked.tolist()]
    if op == "Reshape" and not _attribute(node, "allowzero"):
        return tuple(
            d if d != 0 else data[i] if data and i < len(data) else None for i, d in enumerate(target)
        )
    return _broadcast(data, tuple(target)) if op == "Expand" else tuple(target)


def _broadcast(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    rank = max(len(first), len(second))
    pairs = zip([*[1] * (rank - len(first)), *first], [*[1] * (rank - len(second)), *second], strict=True)
    return tuple(
        b if a == 1 else a if b in (1, a) or isinstance(a, int) else b if isinstance(b, int) else None
        for a, b in pairs
    )


def _attribute(node: NodeProto, name: str) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)


def _argument(node: NodeProto, inputs: Inputs, position: int, name: str) -> Any:
    """Return an argument, if it is known, that is an input in later opsets and an attribute before."""
    if position < len(inputs) and (info := inputs[position]) is not None:
        content = info.small()
        return None if content is None else content.tolist()
    return _attribute(node, name)
