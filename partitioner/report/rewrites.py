"""Relates the nodes that rules have made to the user's nodes, and groups the rewrites by their rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.plan import PlanData


@dataclass
class RuleGroup:
    """Nodes that one rule rewrote."""

    rule: str
    bound: float
    ops: Counter[str] = field(default_factory=Counter)
    """How many nodes of each op it rewrote. An op that an earlier rule made reads like `Erf in Gelu`."""
    nodes: list[str] = field(default_factory=list)
    """The nodes, as they were before any rule, that it rewrote or whose parts it rewrote."""
    devices: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        """The most common ops, such as `Gelu, Mish, Celu and 2 more`."""
        shown = ", ".join(op for op, _ in self.ops.most_common(3))
        return shown if len(self.ops) <= 3 else f"{shown} and {len(self.ops) - 3:,} more"


def accuracy(bound: float) -> str:
    """Describe a rule's bound: `exact`, or such as `error at most 6e-05`."""
    return f"error at most {bound:.2g}" if bound else "exact"


class Rewrites:
    """What rules did to a plan and its bodies. It reads only the outcomes, which every stored plan has."""

    def __init__(self, plan: PlanData) -> None:
        self._plan = plan
        outcomes = [(name, outcome) for part in plan.walk() for name, outcome in part.outcomes.items()]
        self.rules = {name: outcome.rule for name, outcome in outcomes if outcome.rule}
        """The rule of each rewritten node, be it the user's or another rule's part."""
        self.ops = {name: outcome.op for name, outcome in outcomes if outcome.rule}
        self._makers = {part: name for name, rule in self.rules.items() for part in rule.parts}
        self._by_origin: dict[str, list[str]] = {}
        for name, rule in self.rules.items():
            self._by_origin.setdefault(rule.origin, []).append(name)

    @property
    def sources(self) -> list[str]:
        """The rewritten nodes that no rule has made."""
        return [name for name in self.rules if name not in self._makers]

    def source(self, name: str) -> str:
        """Return the node, as it was before any rule, that a node is a part of. Others are their own."""
        while name in self._makers:
            name = self._makers[name]
        return name

    def label(self, name: str, op: str) -> str:
        """Return a node's op, and for a part also the op that the user knows, as in `Erf in Gelu`."""
        whole = self.ops.get(self.source(name), op)
        return op if whole == op else f"{op} in {whole}"

    def parts(self, name: str) -> list[str]:
        """Return the nodes that rules have made of a node, those that they made of these, and so on."""
        found = [name]
        for each in found:
            found += self.rules[each].parts if each in self.rules else ()
        return found[1:]

    def at(self, name: str) -> list[str]:
        """Return the rewritten nodes among a node, its parts and what was inlined or lowered from it."""
        related = dict.fromkeys([name, *self.parts(name), *self._by_origin.get(name, ())])
        return [each for each in related if each in self.rules]

    def groups(self, nodes: Iterable[str] | None = None) -> list[RuleGroup]:
        """Group rewritten nodes, by default all, by their rule. A rule follows those that led to it."""
        found: dict[tuple[str, float], RuleGroup] = {}
        for name in self.rules if nodes is None else nodes:
            rule = self.rules[name]
            group = found.setdefault((rule.name, rule.bound), RuleGroup(rule.name, rule.bound))
            group.ops[self.label(name, self.ops[name])] += 1
            group.nodes.append(self.source(name))
            group.devices += [device for device, _ in rule.refusals if device not in group.devices]
        for group in found.values():
            group.nodes = list(dict.fromkeys(group.nodes))
        return list(found.values())

    def ranked(self) -> list[RuleGroup]:
        """Return all groups, with the largest bound first and then the most nodes."""
        return sorted(self.groups(), key=lambda group: (-group.bound, -len(group.nodes)))

    def nodes_by_device(self) -> Counter[str]:
        """Count each device's nodes. A rewritten node counts once, for the last device that has a part."""
        ranks = {device.name: rank for rank, device in enumerate(self._plan.devices)}
        devices: dict[str, str] = {}
        for part in self._plan.walk():
            for name, placement in part.placements.items():
                source, device = self.source(name), placement.decision.device
                if source not in devices or ranks.get(device, -1) > ranks.get(devices[source], -1):
                    devices[source] = device
        return Counter(devices.values())
