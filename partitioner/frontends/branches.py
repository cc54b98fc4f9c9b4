"""Finds a model's branches: the nodes at which run-time values decide what runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..core.errors import OptionError
from ..model.dependencies import CAUSES
from ..model.formats import summarise_branches
from ..plumbing.text import listing, suggest


@dataclass(frozen=True)
class Branch:
    """A node whose work is decided at run time."""

    node: str
    op: str
    path: tuple[str, ...]
    """The calls, functions, control-flow nodes and bodies around it, outermost first."""
    inputs: tuple[str, ...]
    """The model's inputs that decide what it runs."""
    reason: str

    def __str__(self) -> str:
        where = f" in {' > '.join(map(repr, self.path))}" if self.path else ""
        return f"{self.node!r} ({self.op}){where}: {self.reason}"


def find_branches(model: Any, leaves: str | Iterable[str] = ()) -> list[Branch]:
    """Return each If, Loop and Scan whose condition or trip count varies, and each unknown op with a body.

    A node that cannot be shown to be constant counts as a branch. `leaves` names functions that are not
    entered. A function is visited once, and a branch in it is listed with the first path that leads to it.
    """
    vouched = frozenset([leaves] if isinstance(leaves, str) else leaves)
    summary, names, ops = summarise_branches(model, vouched)
    for leaf in sorted(vouched - ops):
        raise OptionError(
            f"leaves names {leaf!r}, which is no function or op of the model.{suggest(leaf, ops)}"
        )
    found = []
    for place in summary.places:
        inputs = tuple(names[root - len(CAUSES)] for root in place.deciders if root >= len(CAUSES))
        causes = [listing(inputs)] * bool(inputs) + [
            CAUSES[root] for root in place.deciders if root < len(CAUSES)
        ]
        reason = f"{place.question} depends on {' and on '.join(causes)}"
        found.append(Branch(place.node, place.op, place.path, inputs, reason))
    return found


def has_branching(model: Any, leaves: str | Iterable[str] = ()) -> bool:
    """Tell whether run-time values decide which nodes run. Where and Select do not count as branches."""
    return bool(find_branches(model, leaves))
