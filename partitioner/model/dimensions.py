"""Evaluates formulas of named dimensions, such as `past + new` or `floor((width - 1)/4) + 1`.

A formula comes from a model or a saved plan, so it is walked as a syntax tree and never executed.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
    "mod": operator.mod,
}
_LONGEST = 1000


def evaluate(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Return the size that a formula gives, or None if it is no formula of `sizes` or gives no size."""
    if formula in sizes:
        return sizes[formula]
    try:
        found = _value(_tree(formula), sizes)
    except (LookupError, TypeError, ZeroDivisionError, RecursionError):
        return None
    return int(found) if found >= 0 and found == int(found) else None


def names_in(formula: str) -> list[str]:
    """Return the dimensions that a formula is made of. Text that is no formula is one name."""
    if (tree := _tree(formula)) is None or isinstance(tree, ast.Name):
        return [formula]
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called]
    try:
        _value(tree, {name: 1009 + 7 * at for at, name in enumerate(names)})
    except (LookupError, TypeError, ZeroDivisionError, RecursionError):
        return [formula]
    return list(dict.fromkeys(names)) or [formula]


def renamed(formula: str, names: Mapping[str, str]) -> str | None:
    """Return a formula with other names for its dimensions, or None if it has one that `names` lacks."""
    if formula in names:
        return names[formula]
    if not set(names_in(formula)) <= names.keys():
        return None
    tree = ast.parse(formula.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


@lru_cache(1024)
def _tree(formula: str) -> ast.expr | None:
    if len(formula) > _LONGEST or not all(letter.isalnum() or letter in "_ +-*/%()," for letter in formula):
        return None
    try:
        return ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr | None, sizes: Mapping[str, int]) -> Any:
    match node:
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes))
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand, sizes))
        case ast.Call(ast.Name(name), arguments, []):
            return _FUNCTIONS[name.lower()](*(_value(each, sizes) for each in arguments))
    raise TypeError("This is no formula.")
