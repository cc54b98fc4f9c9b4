"""Undoes the rewrites by which a plan gains nothing, although the device takes what they made.

A plan gains if it has fewer subgraphs, or as many with more work on an accelerator, or a layer on an
accelerator. A node that only moves from one runtime to another on the same CPU is no gain by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from affinity.graph import LAYERS

from ..core.errors import MemoryBudgetError, PinError, UnsupportedError
from ..core.model import Rewrite
from ..core.problem import Problem
from ..planning.solve import arrange
from .context import Context
from .rewrite_log import beyond_budgets, given_up, without_rewrites

_MORE = "the plan would have more subgraphs"
_NO_FEWER = "the plan would have no fewer subgraphs, and the node would stay on the CPU"


def only_gains(before: Problem, after: Problem, context: Context) -> Problem:
    """Return `after` without those of its new rewrites that the plan is better off without."""
    known = set(before.rewrites)
    new = [each for each in after.rewrites if each not in known and each.node in before.graph.node_ids]
    if over := beyond_budgets(after, new):
        return without_rewrites(after, over, context)
    try:
        layout = _Layout.of(after)
        for doubtful, reason in _DOUBTS:
            optional = [each for each in new if not each.needed and each in layout.rewrites]
            if useless := {each: reason for each in optional if doubtful(layout, each)}:
                if len(useless) == len(new) and known <= layout.rewrites:
                    bare = replace(before, remarks=after.remarks, failed_rules=after.failed_rules)
                    other = _Layout.of(given_up(bare, useless))
                else:
                    other = _Layout.of(without_rewrites(layout.problem, useless, context))
                if other.count < layout.count + (reason == _NO_FEWER):
                    layout = other
    except (PinError, UnsupportedError, MemoryBudgetError):  # A later pass may still place such a node.
        return after
    return layout.problem


@dataclass(frozen=True)
class _Layout:
    """A problem with the subgraph and the device of each placed node."""

    problem: Problem
    subgraphs: list[list[int]]
    devices: dict[int, str]

    @classmethod
    def of(cls, problem: Problem) -> _Layout:
        assignment, collected = arrange(problem, refine=False)
        devices = {node: decision.device for node, decision in assignment.decisions.items()}
        return cls(problem, list(collected.subgraphs), devices)

    @property
    def count(self) -> int:
        return len(self.subgraphs)

    @cached_property
    def rewrites(self) -> set[Rewrite]:
        return set(self.problem.rewrites)

    @cached_property
    def _islands(self) -> set[int]:
        """The nodes of the subgraphs that hold nothing but nodes that rules have made."""
        made, names = self.problem.model.provenance.made, self.problem.graph.names
        parts = {part for each in self.problem.rewrites if each.rule for part in made[each.node]}
        return {n for nodes in self.subgraphs if all(names[n] in parts for n in nodes) for n in nodes}

    @cached_property
    def _layers(self) -> set[int]:
        """The nodes that do heavy work. A MatMul or a Conv that only stands for a sum or a mean does not."""
        graph, made = self.problem.graph, self.problem.model.provenance.made
        sums = (
            name for name, outcome in graph.outcomes.items() if outcome.op in ("ReduceSum", "AveragePool")
        )
        light = {part for name in sums for part in made.get(name, ())}
        return {node for node in self.devices if graph.ops[node] in LAYERS and graph.names[node] not in light}

    def _parts(self, rewrite: Rewrite) -> list[int]:
        ids = self.problem.graph.node_ids
        found = (ids.get(name) for name in self.problem.model.provenance.parts_of(rewrite.node))
        return [node for node in found if node in self.devices]

    def is_light(self, rewrite: Rewrite) -> bool:
        """Tell whether a rewrite brings no layer to an accelerator."""
        return self.is_on_cpu(rewrite) or self._layers.isdisjoint(self._parts(rewrite))

    def is_light_island(self, rewrite: Rewrite) -> bool:
        return self.is_light(rewrite) and self._islands.issuperset(self._parts(rewrite))

    def is_on_cpu(self, rewrite: Rewrite) -> bool:
        targets = map(self.problem.target, rewrite.for_devices)
        return all(target.capabilities.kind == "CPU" and not target.emulated for target in targets)

    def is_at_a_cut_on_cpu(self, rewrite: Rewrite) -> bool:
        graph, parts = self.problem.graph, self._parts(rewrite)
        readers = (r for node in parts for v in graph.writes[node] if v >= 0 for r in graph.readers[v])
        around = [*readers, *(other for node in parts for other in graph.predecessors[node])]
        return self.is_on_cpu(rewrite) and any(self.devices[n] not in rewrite.for_devices for n in around)


_DOUBTS: tuple[tuple[Callable[[_Layout, Rewrite], bool], str], ...] = (
    (_Layout.is_light_island, _MORE),
    (_Layout.is_at_a_cut_on_cpu, _NO_FEWER),
    (_Layout.is_light, _MORE),
    (_Layout.is_on_cpu, _NO_FEWER),
)
"""The kinds of rewrite that the plan is tried without, in turn, each with the reason for dropping them."""
