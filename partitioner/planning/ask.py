"""Each device's verdict on each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from affinity import Verdict

from ..devices import Target
from ..formats.source import Source
from ..graph import ABSENT, Graph
from .groups import must_groups, quantised_units, spelled_out_gelus
from .options import Options
from .pins import pins_of
from .probing import Prober
from .problem import Problem
from .screening import Screen

if TYPE_CHECKING:
    from ..storage.cache import Cache

_NPU_WEIGHT_BYTES = 2**24
_COPIED = Verdict(True, "it is fed by constants alone, and goes with its readers")
_UNASKED = Verdict(True, "it was not asked, since every node is pinned")
_AS_A_UNIT = Verdict(True, "its runtime claims the node as part of a unit that it fuses")
AS_A_GELU = Verdict(True, "its runtime claims the node as part of a GELU that it fuses")


@dataclass(frozen=True, eq=False)
class Asker:
    """Asks the same devices about any number of models, and remembers the answers."""

    targets: tuple[Target, ...]
    options: Options
    missing: Mapping[str, str] = field(default_factory=dict)
    cache: Cache | None = None
    misfits: Mapping[str, str] = field(default_factory=dict)
    """The nodes whose values on the samples do not fit a half type, each with the reason."""
    tables: dict[tuple[str, str | None], dict[str, Verdict]] = field(default_factory=dict)

    def problem(self, source: Source, **known: Any) -> Problem:
        groups = must_groups(source.graph, self.targets)
        problem = Problem(
            source, self.targets, self.options, {}, groups, missing=self.missing, cache=self.cache
        )
        trusted = self.options.trust_pins and len(pins_of(problem)) == len(source.graph.placed)
        screen = Screen(source)
        verdicts = {target.name: self._column(problem, target, screen, trusted) for target in self.targets}
        if any(target.precision for target in self.targets):
            from ..precision.asking import in_half

            verdicts, known["held"] = in_half(self, source, groups, verdicts)
        if self.cache:
            for (name, precision), answers in self.tables.items():
                self.cache.keep_answers(problem.target(name), precision, answers)
        return replace(problem, verdicts=verdicts, **known)

    def prober(self, source: Source, target: Target, precision: str | None = None) -> Prober:
        if (key := (target.name, precision)) not in self.tables:
            self.tables[key] = self.cache.answers(target, precision) if self.cache else {}
        # An NPU compiles what it is asked about, and takes many times longer over a weight that is an input.
        real = _NPU_WEIGHT_BYTES if target.traits.kind == "NPU" else -1
        return Prober(source, target.name, lambda: target.backend, self.tables[key], real_weights_up_to=real)

    def _column(self, problem: Problem, target: Target, screen: Screen, trusted: bool) -> list[Verdict]:
        source, graph = problem.source, problem.source.graph
        column = [_COPIED if copied else _UNASKED for copied in graph.copied]
        objections = screen.objections(target)
        if not trusted:
            prober = self.prober(source, target)
            refused = {node for node, verdict in objections.items() if not verdict.accepted}
            units = [unit for unit in units_to_ask(source, problem.must_groups) if refused.isdisjoint(unit)]
            for unit, verdict in zip(units, prober.ask(units), strict=True):
                for node in unit:
                    column[node] = verdict
            _second_chance(prober, column, refused, quantised_units(graph), _AS_A_UNIT)
            if self.options.tolerance is not None:  # Such fusions can be far off, so they must be measured.
                _second_chance(prober, column, refused, spelled_out_gelus(graph), AS_A_GELU)
            if target.traits.kind != "CPU" and target.backend_name.startswith("ORT:"):
                _in_context(prober, column, refused)
            _trace_lost_ranks(graph, column)
        for node, verdict in objections.items():
            if column[node].accepted:
                column[node] = verdict
        for group in problem.must_groups:
            if (worst := min(group, key=lambda node: column[node].accepted)) in objections:
                for node in (node for node in group if column[node] is _UNASKED and not trusted):
                    reason = f"it cannot be parted from {graph.names[worst]!r}, which is refused"
                    column[node] = Verdict(False, reason, column[worst].cause)
        return column


def units_to_ask(source: Source, groups: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """Each must-group, and each other node alone."""
    grouped = {node for group in groups for node in group}
    return [*groups, *((node,) for node in source.graph.placed if node not in grouped)]


def _second_chance(
    prober: Prober, column: list[Verdict], refused: set[int], units: list[list[int]], taken: Verdict
) -> None:
    """Some NPUs take an op only within a unit that they fuse."""
    doubted = [
        sorted(u) for u in units if refused.isdisjoint(u) and not all(column[node].accepted for node in u)
    ]
    for unit, verdict in zip(doubted, prober.ask(doubted), strict=True):
        for node in unit if verdict.accepted else ():
            column[node] = column[node] if column[node].accepted else taken


def _trace_lost_ranks(graph: Graph, column: list[Verdict]) -> None:
    """One value of unknown rank can cost a device all that follows, so such refusals name where it began."""
    lost: dict[int, str] = {}
    for value in graph.inputs:
        if graph.types[value].shape is None:
            lost[value] = f"the input {graph.value_names[value]!r}"
    for node in graph.placed:
        unknown = [v for v in graph.writes[node] if v != ABSENT and graph.types[v].shape is None]
        origin = next((lost[v] for v in graph.reads[node] if v in lost), None)
        if unknown and origin is None:
            origin = f"{graph.names[node]!r} ({graph.ops[node]})"
        if origin is not None:
            lost.update(dict.fromkeys(unknown, origin))
            if not (verdict := column[node]).accepted and "rank" in verdict.reason:
                column[node] = replace(
                    verdict, reason=f"{verdict.reason}; ranks are unknown from {origin} on"
                )


def _in_context(prober: Prober, column: list[Verdict], refused: set[int]) -> None:
    """ONNX Runtime keeps what follows a Shape on the CPU, although the provider claims each node alone."""
    graph = prober.source.graph
    taken = [node for node in graph.placed if column[node].accepted and node not in refused]
    if any(graph.ops[node] in ("Shape", "Size") for node in taken):
        for node, verdict in prober.strays(taken).items():
            column[node] = verdict
