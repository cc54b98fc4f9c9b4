"""Knows the versions of each standard op, and between which of them a node keeps its meaning."""

from collections.abc import Callable
from functools import cache
from typing import Any

from onnx import defs

from affinity.graph import op_set

_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
_QUANTISERS = "QuantizeLinear DequantizeLinear"
_SCATTERS = "ScatterElements ScatterND"
_REVIEWED = {
    8: op_set("Max MaxPool Mean Min Sum"),
    9: op_set("BatchNormalization Cast"),
    10: op_set("AveragePool Dropout MaxPool Slice TopK"),
    11: op_set(
        f"""ArgMax ArgMin AveragePool Clip Compress Concat Conv ConvTranspose DepthToSpace Flatten Gather Gemm
        Hardmax LogSoftmax Loop LpPool MaxPool MaxUnpool Pad Scan Slice Softmax Split Squeeze TopK Unsqueeze
        {_REDUCTIONS}"""
    ),
    12: op_set("ArgMax ArgMin Dropout GatherND MaxPool ReduceMax ReduceMin"),
    13: op_set(
        f"""Abs ArgMax ArgMin Cast Ceil Clip DepthToSpace Floor Gather GatherElements GatherND Gemm Hardmax
        LogSoftmax Loop LRN MeanVarianceNormalization Mod NegativeLogLikelihoodLoss Pad Resize Slice Softmax
        SoftmaxCrossEntropyLoss Split Squeeze Unsqueeze {_QUANTISERS} {_REDUCTIONS}"""
    ),
    14: op_set("Add BatchNormalization Div GRU LSTM Mul Reshape RNN Sub"),
    15: op_set("BatchNormalization Shape"),
    16: op_set(f"Loop {_SCATTERS}"),
    18: op_set(f"LpPool Pad Resize Split {_REDUCTIONS} {_SCATTERS}"),
    19: op_set(f"AveragePool Cast CastLike Pad Resize {_QUANTISERS}"),
    20: op_set("ReduceMax ReduceMin"),
    21: op_set(f"Transpose {_QUANTISERS}"),
    22: op_set("AveragePool EyeLike MaxPool"),
    23: op_set(_QUANTISERS),
    24: op_set("Attention Cast CastLike"),
    25: op_set("Attention QuantizeLinear Transpose"),
    27: op_set("Range"),
    28: op_set("QuantizeLinear SpaceToDepth"),
    29: op_set("GatherND Gemm"),
}
"""For each opset, the ops that it changed by more than their types, and that still mean what they did.

Their new attributes have the old meaning as their default, and some attributes have become inputs.
"""

_NEW_OR_OLD_CHOICES = {
    ("ConvTranspose", 11): ("auto_pad", (b"SAME_UPPER", b"SAME_LOWER")),
    ("Resize", 13): ("coordinate_transformation_mode", (b"tf_half_pixel_for_nn",)),
    ("ScatterElements", 18): ("reduction", (b"max", b"min")),
    ("ScatterND", 18): ("reduction", (b"max", b"min")),
    ("Pad", 19): ("mode", (b"wrap",)),
    ("Resize", 19): ("coordinate_transformation_mode", (b"half_pixel_symmetric",)),
}
"""The values of an attribute that only one side of a version has, or that changed their meaning there."""


@cache
def _history() -> dict[str, dict[int, defs.OpSchema]]:
    found: dict[str, dict[int, defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda each: each.since_version):
        if not schema.domain:
            found.setdefault(schema.name, {})[schema.since_version] = schema
    return found


def versions_of(op: str) -> list[int]:
    """Return the opsets that brought a new version of a standard op, from the first on."""
    return list(_history().get(op, ()))


def versions_between(op: str, one: int, other: int) -> list[int]:
    """Return the versions of an op that lie between two opsets, in either order."""
    return [version for version in versions_of(op) if min(one, other) < version <= max(one, other)]


def keeps_meaning(op: str, version: int, attribute: Callable[[str], Any]) -> bool:
    """Tell whether a node that is valid in this version of its op, and in the one before, means the same."""
    name, choices = _NEW_OR_OLD_CHOICES.get((op, version), ("", ()))
    if attribute(name) in choices or ((op, version) == ("ConvTranspose", 11) and attribute("output_shape")):
        return False
    return op in _REVIEWED.get(version, ()) or _only_adds_types(op, version)


@cache
def _only_adds_types(op: str, version: int) -> bool:
    earlier = [schema for since, schema in _history()[op].items() if since < version]
    return bool(earlier) and _definition(earlier[-1]) == _definition(_history()[op][version])


def _definition(schema: defs.OpSchema) -> Any:
    """Return all that ONNX says of an op, but for its types."""
    attributes = {
        name: (each.type, each.required, each.default_value.SerializeToString(), each.description.split())
        for name, each in schema.attributes.items()
    }
    ports = [[(port.name, port.option) for port in side] for side in (schema.inputs, schema.outputs)]
    return (schema.doc or "").split(), attributes, ports, schema.deprecated
