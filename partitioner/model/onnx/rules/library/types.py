"""Holds the rules that do work on bools, or on int64, in a type that more devices have."""

from collections.abc import Callable, Sequence

from ..builder import Builder, Value, require
from ..operand_roles import MOVED
from ..rule import rule

_LOGIC: dict[str, Callable[..., Value]] = {
    "Not": lambda a: a * -1 + 1,
    "And": lambda a, b: a * b,
    "Or": lambda a, b: a + b - a * b,
    "Xor": lambda a, b: (gap := a - b) * gap,
    "Equal": lambda a, b: (gap := a - b) * gap * -1 + 1,
}
"""Each op of logic as arithmetic on 0 and 1, which gives 0 or 1 again."""
_ON_BOOLS = (*MOVED, *_LOGIC, "ReduceMax", "ReduceMin")


@rule("Cast")
def cast_to_bool_as_comparison(g: Builder, x: Value) -> Value:
    """Write a Cast of integers to bool as a test for not being 0."""
    require("int" in x.dtype and g.node.outputs[0].dtype == "bool")
    return ~g.Equal(x, 0)


@rule(*_ON_BOOLS)
def bools_as_float32(g: Builder, *inputs: Value | None) -> Sequence[Value]:
    """Move or combine bools as the floats 0 and 1, which are exact in every precision."""
    return _bools_as(g, inputs, "float32")


@rule(*_ON_BOOLS)
def bools_as_int32(g: Builder, *inputs: Value | None) -> Sequence[Value]:
    """Move or combine bools as the integers 0 and 1."""
    return _bools_as(g, inputs, "int32")


def _bools_as(g: Builder, inputs: Sequence[Value | None], dtype: str) -> Sequence[Value]:
    op = g.node.op
    data = inputs[MOVED.get(op, slice(None) if op in _LOGIC else slice(1))]
    require(data[0] and data[0].dtype == "bool" and g.attributes.get("reduction", "none") == "none")
    if op.startswith("Reduce"):  # Of no elements, it gives the end of the type's range, and not 0 or 1.
        require(data[0] and 0 not in data[0].shape)
    numbers = [x.cast(dtype) if x and x in data else x for x in inputs]
    results = [_LOGIC[op](*numbers)] if op in _LOGIC else g.again(*numbers)
    return [g.reversible(result > (0 if dtype == "int32" else 0.5)) for result in results]
