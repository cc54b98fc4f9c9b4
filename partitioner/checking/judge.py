"""The error of whole plans, and of plans in which only some nodes are on their devices."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from affinity import Decision, Verdict

from ..devices import Device, Target, resolve_devices
from ..errors import PartitionerWarning, RunError
from ..execution.build import Builder
from ..execution.built import Built
from ..plan import ControlStep, Plan
from ..planning.cutting import Cutter
from ..planning.options import Options
from ..planning.problem import HOST
from ..planning.solve import solve
from .compare import Comparison, compare
from .draws import draws
from .reference import Reference
from .ties import choices

Unit = Sequence[int]
_REFERENCE = "the reference"
_YES, _NO = Verdict(True, "it takes what is left"), Verdict(False, "it is not under test")


class Judge:
    """For the plans of one model. `samples` have a value for each input of the graph."""

    def __init__(self, plan: Plan, samples: Sequence[Mapping[str, Any]], tolerance: float) -> None:
        self.reference = Reference(plan.problem.source)
        self.samples, self.tolerance = samples, tolerance
        self.draws = draws(self.reference, samples[0])
        """The values of random nodes. The reference is handed those of each run."""
        self._builder = Builder()
        self._recent: deque[Built] = deque(maxlen=3)

    def build(self, plan: Plan) -> Built:
        """The last few stay compiled, so that the subgraphs which they share with the next are too."""
        self._recent.append(self._builder.build(plan))
        return self._recent[-1]

    def run(self, built: Built, sample: Mapping[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
        """A run's outputs, choices, draws and `also`, by name."""
        plan = built.plan
        extra = [
            n
            for n in dict.fromkeys([*choices(self.reference.graph), *self.draws, *also])
            if n not in plan.outputs
        ]
        if extra:
            built = self._builder.build(
                _showing(plan, extra), replan=lambda problem: _showing(solve(problem), extra)
            )
            self._recent.append(built)
        results = built.run([sample[name] for name in plan.inputs])
        return {
            name: self._as_declared(name, value)
            for name, value in zip(built.plan.outputs, results, strict=True)
        }

    def _as_declared(self, name: str, value: Any) -> Any:
        """A value that crossed in half, in the model's own type."""
        graph = self.reference.graph
        halved = graph.types[graph.value_ids[name]].dtype == "float32" and isinstance(value, np.ndarray)
        return value.astype(np.float32, copy=False) if halved else value

    def compare(self, sample: Mapping[str, Any], got: Mapping[str, Any]) -> Comparison:
        return compare(
            self.reference, {**sample, **{name: got[name] for name in self.draws}}, got, self.tolerance
        )

    def errors(self, built: Built) -> list[float]:
        """One for each sample."""
        return [self.compare(sample, self.run(built, sample)).error for sample in self.samples]

    def effect(self, plan: Plan, units: Sequence[Unit], sample: Mapping[str, Any]) -> float:
        """The error of the outputs if only `units` run as planned, and the reference does the rest."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PartitionerWarning)
            try:
                return self.compare(sample, self.run(self.build(self._only(plan, units)), sample)).error
            except RunError:
                return math.inf

    def _only(self, plan: Plan, units: Sequence[Unit]) -> Plan:
        problem = plan.problem
        graph = problem.source.graph
        homes = {node: plan.placements[graph.names[node]].decision.device for unit in units for node in unit}
        verdicts: dict[str, Sequence[Verdict]] = {
            name: [replace(v, reluctant=False) if homes.get(n) == name else _NO for n, v in enumerate(column)]
            for name, column in problem.verdicts.items()
        }
        verdicts[_REFERENCE] = [_YES] * len(graph)
        return solve(
            replace(
                problem,
                targets=(*problem.targets, self._reference_target),
                options=Options(),
                verdicts=verdicts,
                preferred={
                    n: Decision(home, "pin", "it is under test") for n, home in homes.items() if home != HOST
                },
                bodies={node: held for node, held in problem.bodies.items() if homes.get(node) == HOST},
                cache=None,
            )
        )

    @cached_property
    def _reference_target(self) -> Target:
        device = Device(_REFERENCE, self.reference.device)
        return resolve_devices([device], self.reference.source.format, strict=True)[0][0]


def units_in_run_order(plan: Plan) -> list[list[Unit]]:
    """For each step, the pieces that it can be cut into."""
    cutter = Cutter(plan)
    ids = cutter.graph.node_ids
    return [
        [[ids[step.node]]] if isinstance(step, ControlStep) else [*cutter.units(step)] for step in plan.steps
    ]


def _showing(plan: Plan, extra: Sequence[str]) -> Plan:
    """`plan` with more outputs."""
    graph = plan.problem.source.graph
    written: dict[str, list[str]] = {}
    for name in extra:
        written.setdefault(graph.names[graph.producer[graph.value_ids[name]]], []).append(name)
    steps = []
    for step in plan.steps:
        nodes = [step.node] if isinstance(step, ControlStep) else step.nodes
        more = (name for node in nodes for name in written.get(node, ()))
        steps.append(replace(step, outputs=tuple(dict.fromkeys([*step.outputs, *more]))))
    types = {name: graph.types[graph.value_ids[name]] for name in extra}
    return replace(plan, steps=tuple(steps), outputs=(*plan.outputs, *extra), types={**types, **plan.types})
