"""The findings are all that a dump tells about a plan, gathered once for both the JSON and the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.plan import PlanData
from .overview import Overview, overview_of

if TYPE_CHECKING:
    from .blockers import Blocker
    from .fixes import Fix
    from .verification import Verification


@dataclass(frozen=True)
class Findings:
    """A plan, and what was worked out or measured about it. A field is None if it was not looked into."""

    plan: PlanData
    blockers: Sequence[Blocker] | None = None
    fixes: Sequence[Fix] | None = None
    verification: Verification | None = None
    seconds: Mapping[int, float] = field(default_factory=dict)
    """The time that each subgraph takes in one call, by its index."""
    files: Mapping[int, str] = field(default_factory=dict)
    """The file of each subgraph's submodel, relative to the dump's folder."""
    failure: BaseException | None = None

    @cached_property
    def overview(self) -> Overview:
        return overview_of(self.plan)
