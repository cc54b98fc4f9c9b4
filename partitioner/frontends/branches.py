"""Where what a model runs depends on run-time values."""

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
    """The calls, functions, holders and bodies around it, outermost first."""
    inputs: tuple[str, ...]
    """The model's inputs that decide it."""
    reason: str

    def __str__(self) -> str:
        where = f" in {' > '.join(map(repr, self.path))}" if self.path else ""
        return f"{self.node!r} ({self.op}){where}: {self.reason}"


def find_branches(model: Any, leaves: str | Iterable[str] = ()) -> list[Branch]:
    """Each If, Loop and Scan whose condition or trips are not constant, and each unknown op with a graph.

    What cannot be decided counts as a branch. `leaves` names functions that are not entered. A function
    is visited once, and a place in it is listed with its first path.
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
    """Whether what runs depends on run-time values. Where and Select are no branches."""
    return bool(find_branches(model, leaves))
