"""All that a plan follows from. The one way back is to amend it and solve again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from affinity import Decision, Verdict

from ..formats.source import Source

if TYPE_CHECKING:
    from ..devices import Target
    from ..storage.cache import Cache
    from .options import Options

HOST = "host"
"""In place of a device, for a control-flow node that the executor drives."""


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
    held: Mapping[str, str] = field(default_factory=dict)
    """The nodes, at any depth, that stay float32 on every device, each with the reason."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """Memory budgets that replace the devices' own, after they ran out."""
    lowered: tuple[str, ...] = ()
    """The Ifs that were lowered to get `source`."""
    bodies: Mapping[int, Mapping[str, Problem]] = field(default_factory=dict)
    """For each control-flow node that the executor drives, the problem of each body."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """For each control-flow node that is left, why it was not rewritten."""
    missing: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    measured: Mapping[str, Any] = field(default_factory=dict)
    cache: Cache | None = None

    @property
    def columns(self) -> list[Sequence[Verdict]]:
        """The verdicts, by priority."""
        return [self.verdicts[target.name] for target in self.targets]

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def runs_apart(self, device: str, node: int) -> bool:
        """Whether a node needs a float32 subgraph: OpenVINO takes one precision for a whole model of
        its own.
        """
        return self.source.format == "openvino" and self.verdicts[device][node].cause == "accuracy"

    def walk(self) -> Iterator[Problem]:
        """This problem, then those of its bodies at any depth."""
        yield self
        for bodies in self.bodies.values():
            for body in bodies.values():
                yield from body.walk()

    def with_verdict(self, device: str, nodes: Iterable[int], verdict: Verdict) -> Problem:
        """The same problem, with `device` now answering `verdict` for `nodes`."""
        column = list(self.verdicts[device])
        for node in nodes:
            column[node] = verdict
        return replace(self, verdicts={**self.verdicts, device: column})

    def with_note(self, note: str) -> Problem:
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    def with_measured(self, topic: str, found: Any) -> Problem:
        return replace(self, measured={**self.measured, topic: found})
