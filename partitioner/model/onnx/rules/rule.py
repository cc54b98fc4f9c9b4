"""Defines a built-in rule: a Python function that writes the replacement for one node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .builder import Value

ANY_OP = "*"
"""Stands for every op, in a rule that looks at the node itself to see whether it fits."""

Write = Callable[..., Value | Sequence[Value | None]]


@dataclass(frozen=True)
class BuiltInRule:
    """A rule of the library. `write` gets a `Builder` and the node's inputs, and returns its outputs."""

    name: str
    ops: tuple[str, ...]
    write: Write
    domain: str
    bound: float
    """The largest error of the replacement, beyond rounding. It is 0 if the rule is exact."""


def rule(*ops: str, domain: str = "", bound: float = 0.0) -> Callable[[Write], BuiltInRule]:
    """Make a function into a rule for these ops, which has the function's name.

    The function gets None for an input that is left out, and nothing for those after the node's last. It
    raises `NotApplicable`, mostly through `require`, for a node that it does not fit.
    """
    return lambda write: BuiltInRule(write.__name__, ops, write, domain, bound)
