"""The built-in rules. Each module of this package holds those of one subject."""

import importlib
import pkgutil
from functools import cache

from ..rule import ANY_OP, BuiltInRule

_TURNS = {
    "ranks": -2,
    "int64_as_int32": -1,
    "cast_through_int32": -1,
    "functions": 1,
    "types": 2,
    "operands": 3,
}
"""When the rules of a module, or single rules, are tried. All others have the turn 0.

A high rank or an int64 vanishes only if the nodes on both sides drop it in the same round, so those rules
come first. Others lose nothing by that, since they are tried on the new nodes. Rules for many ops come last.
"""


@cache
def all_rules() -> dict[str, BuiltInRule]:
    """Return the rules by name, in the order in which they are tried. Within a module, it is as written."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = {name: importlib.import_module(f".{name}", __name__) for name in names}
    found = {
        each: _TURNS.get(each.name, _TURNS.get(name, 0))
        for name, module in modules.items()
        for each in vars(module).values()
        if isinstance(each, BuiltInRule)
    }
    return {each.name: each for each in sorted(found, key=found.__getitem__)}


@cache
def rules_for(domain: str, op: str) -> list[BuiltInRule]:
    """Return the rules that may fit an op, in the order in which they are tried."""
    return [each for each in all_rules().values() if each.domain == domain and {op, ANY_OP} & {*each.ops}]
