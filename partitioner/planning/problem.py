"""All that a plan follows from. The one way back is to amend it and solve again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from affinity import Decision, Verdict

from ..formats.source import Source

if TYPE_CHECKING:
    from ..devices import Target


@dataclass(frozen=True)
class Options:
    """The user's wishes, checked."""

    pins: Mapping[str, str] = field(default_factory=dict)
    """Pattern to device, as typed."""
    strategy: str = "fewest"
    objective: str = "priority"
    precision: Mapping[str, str] = field(default_factory=dict)
    """Resolved device name to `fp16` or `bf16`."""
    tolerance: float | None = None
    samples: Sequence[Mapping[str, Any]] = ()
    strict: bool = False
    cache_dir: Path | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, the devices, and what is known of the one on the others."""

    source: Source
    targets: tuple[Target, ...]
    """By priority."""
    options: Options
    verdicts: Mapping[str, Sequence[Verdict]]
    """For each device's name, a verdict on each node of the graph."""
    must_groups: Sequence[Sequence[int]] = ()
    """Disjoint sets of nodes that no cut may part. No path leaves one and returns to it."""
    preferred: Mapping[int, Decision] = field(default_factory=dict)
    """Placements by cost, which replace priority wherever support, groups and pins allow."""
    missing: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    measured: Mapping[str, Any] = field(default_factory=dict)

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def with_verdict(self, device: str, nodes: Iterable[int], verdict: Verdict) -> Problem:
        """The same problem, with `device` now answering `verdict` for `nodes`."""
        column = list(self.verdicts[device])
        for node in nodes:
            column[node] = verdict
        return replace(self, verdicts={**self.verdicts, device: column})

    def with_note(self, note: str) -> Problem:
        return self if note in self.notes else replace(self, notes=(*self.notes, note))
