"""Holds the rule that changes the order of a node's operands."""

from ..builder import Builder, Value, require
from ..rule import rule


@rule("Add", "Mul", "Max", "Min", "And", "Or", "Xor", "Equal")
def constant_operand_last(g: Builder, first: Value, *others: Value) -> Value:
    """Swap the operands of a commutative op, since compilers expect its constant in the second place."""
    require(len(others) == 1 and first.info.constant and not others[0].info.constant)
    return g.op(g.node.op, others[0], first)
