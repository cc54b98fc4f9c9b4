"""Tells from an op's schema which inputs and outputs of a node can be half."""

from functools import cache

from onnx import defs

from ..infer import RANDOM_OPS, schema_of
from .halves import HalfType
from .typed_graph import PORT, Step, Use, Value

COORDINATES = {
    "Resize": (1, 2),
    "Upsample": (1,),
    "GridSample": (1,),
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
}
"""The inputs that stay float32 even where the schema would let them be half."""

_CHOOSE_THEIR_TYPE = ("Cast", "ConstantOfShape", "EyeLike", "DequantizeLinear")


def half_slots(step: Step, opsets: dict[str, int], half: HalfType) -> list[Use | Value] | str:
    """Return the float32 inputs and outputs that become half if `step` does, or why it cannot."""
    slots: list[Use | Value] = [*step.writes, *step.reads]
    values = [slot if isinstance(slot, Value) else slot.value for slot in slots]
    if any(value.dtype is None for value in values):
        return "it meets a sequence, an optional or a value of unknown type"
    floats = [slot for slot, value in zip(slots, values, strict=True) if value.is_float]
    if step.op == PORT or not floats:
        return floats
    if step.op in RANDOM_OPS:
        return "it draws random numbers"
    node = step.node
    schema = schema_of(node.domain, node.op_type, opsets.get(node.domain, 1))
    if schema is None or any(isinstance(slot, Use) and slot.place is not node for slot in floats):
        return f"ONNX does not say which types {step.op} takes"
    variables = [_variable(schema, step, slot) for slot in floats]
    usable = _variables_taking(node.op_type, node.domain, schema.since_version, half)
    if step.op not in _CHOOSE_THEIR_TYPE:  # The others get their output's type from an input.
        usable &= {
            variable for slot, variable in zip(floats, variables, strict=True) if isinstance(slot, Use)
        }
    usable -= {
        variable
        for slot, variable in zip(floats, variables, strict=True)
        if isinstance(slot, Use) and slot.position in COORDINATES.get(step.op, ())
    }
    if variables[0] not in usable or step.op == "BitCast" or step.op.startswith("QLinear"):
        return f"{step.op}-{schema.since_version} does not take {half.dtype}"
    return [slot for slot, variable in zip(floats, variables, strict=True) if variable in usable]


def _variable(schema: defs.OpSchema, step: Step, slot: Use | Value) -> str:
    if isinstance(slot, Use):
        formals, position = schema.inputs, slot.position
    else:
        formals, position = schema.outputs, list(step.node.output).index(slot.name)
    return formals[min(position, len(formals) - 1)].type_str if formals else ""


@cache
def _variables_taking(op: str, domain: str, version: int, half: HalfType) -> frozenset[str]:
    schema = schema_of(domain, op, version)
    return frozenset(
        constraint.type_param_str
        for constraint in (schema.type_constraints if schema else ())
        if f"tensor({half.dtype})" in constraint.allowed_type_strs
    )


def takes_half(op: str, version: int, half: HalfType) -> bool:
    """Tell whether a standard op has any half input or output at this opset."""
    return bool(_variables_taking(op, "", version, half))
