"""The built-in rules. Each module of this package holds those of one subject."""

import importlib
import pkgutil
from functools import cache

from ..rule import ANY_OP, BuiltInRule

_LAST = ("functions", "types", "ranks", "operands")
"""The modules whose rules fit many ops. They are tried after those written for one op, in this order."""


@cache
def all_rules() -> dict[str, BuiltInRule]:
    """Return the rules by name, in the order in which they are tried. Within a module, it is as written."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    names.sort(key=lambda name: _LAST.index(name) if name in _LAST else -1)
    modules = [importlib.import_module(f".{name}", __name__) for name in names]
    found = (each for module in modules for each in vars(module).values())
    return {each.name: each for each in found if isinstance(each, BuiltInRule)}


@cache
def rules_for(domain: str, op: str) -> list[BuiltInRule]:
    """Return the rules that may fit an op, in the order in which they are tried."""
    return [each for each in all_rules().values() if each.domain == domain and {op, ANY_OP} & {*each.ops}]
