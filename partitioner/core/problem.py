"""A problem is all that a plan is computed from. For another plan, amend the problem and solve it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from affinity import Claim, Decision, Verdict
from affinity.claims import Support, derive_support
from affinity.graph import Graph

from .model import Model, Rewrite
from .options import Options
from .shapes import ByShape
from .target import Target

HOST = "host"
"""The name that stands in place of a device for a control-flow node that the host drives."""


@dataclass(frozen=True, eq=False)
class Problem:
    """The model, the devices, their claims and the user's options. It holds no backend and no cache."""

    model: Model
    targets: tuple[Target, ...]
    """The devices, by priority."""
    options: Options
    missing: Mapping[str, str] = field(default_factory=dict)
    """The devices that were asked for and are not on this machine, each with the reason."""
    claims: tuple[Claim, ...] = ()
    presumed: str | None = None
    """The device, if any, that is taken to accept each of the user's nodes until a trial shows otherwise."""
    must_groups: Sequence[Sequence[int]] = ()
    """Disjoint sets of nodes that no cut may part. No path leaves one and returns to it."""
    rewrites: tuple[Rewrite, ...] = ()
    failed_rules: frozenset[tuple[str, str]] = frozenset()
    """The pairs of a node and a rule that were tried and did not help, and so are not tried again."""
    original: Model | None = None
    """The model that `rewrites` were applied to. Without it, as in a loaded plan, they cannot be undone."""
    loaded: bool = False
    """The problem is that of a saved plan. Its devices are not asked again, so nothing more is rewritten."""
    bodies: Mapping[int, Mapping[str, Problem]] = field(default_factory=dict)
    """For each control-flow node that the host drives, the problem of each body."""
    preferred: Mapping[int, Decision] = field(default_factory=dict)
    """The affinities that an objective chose. They replace priority where verdicts, groups and pins allow."""
    forced_fp32: Mapping[str, str] = field(default_factory=dict)
    """The nodes, at any depth, that stay float32 on every device, each with the reason."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """The smaller budgets that replace the devices' own, after those devices ran out of memory."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """For each node that could have been rewritten, lowered or driven and was not, the reason."""
    by_shape: ByShape | None = None
    """Set if calls run on plans for their own shapes, and this problem's plan only stands in for those."""
    notes: tuple[str, ...] = ()
    measured: Mapping[str, Any] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def devices(self) -> list[str]:
        """The names of the devices, by priority."""
        return [target.name for target in self.targets]

    @cached_property
    def support(self) -> Support:
        """The verdicts that follow from the claims, if the nodes of each joint claim stay together."""
        return derive_support(self.graph, self.devices, self.claims)

    def verdicts(self, device: str) -> Sequence[Verdict]:
        """Return a device's verdict on each node."""
        return self.support.verdicts[self.devices.index(device)]

    def target(self, name: str) -> Target:
        return self.targets[self.devices.index(name)]

    def walk(self) -> Iterator[Problem]:
        """Yield this problem, then those of its bodies at any depth."""
        yield self
        for bodies in self.bodies.values():
            for body in bodies.values():
                yield from body.walk()

    def with_claims(self, claims: Iterable[Claim]) -> Problem:
        return replace(self, claims=(*self.claims, *claims))

    def with_verdict(self, device: str, nodes: Iterable[int], verdict: Verdict) -> Problem:
        """Return the problem with one more claim, which gives `verdict` on each of `nodes`."""
        return self.with_claims([Claim(device, tuple(self.graph.names[node] for node in nodes), verdict)])

    def with_remarks(self, remarks: Mapping[str, str]) -> Problem:
        """Return the problem with a sentence appended to the remark on each of the given nodes."""
        longer = {node: f"{self.remarks.get(node, '')} {text}".lstrip() for node, text in remarks.items()}
        return replace(self, remarks={**self.remarks, **longer})

    def with_note(self, note: str) -> Problem:
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    def with_measured(self, topic: str, found: Any) -> Problem:
        return replace(self, measured={**self.measured, topic: found})
