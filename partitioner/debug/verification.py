"""Holding a plan against the unsplit model, and finding the first node that makes its result wrong."""

from __future__ import annotations

import math
import os
import shlex
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runtime import Refusal

from .. import progress
from ..accuracy import relative_error
from ..checking.judge import Judge, Unit, units_in_run_order
from ..errors import OptionError
from ..execution.built import Built
from ..inputs import full_sample, write_arrays
from ..plan import Plan, Subgraph
from ..planning.cutting import Cutter
from ..text import listing, printable
from .table import table

FULL, REDUCED = 1e-3, 1e-2
"""The bound for a plan that has no tolerance: in full precision, and with a device that computes in half."""
_ROUNDING = 1e-5


@dataclass(frozen=True)
class SubgraphErrors:
    own: float
    """On the reference's own inputs."""
    total: float
    """In the real run, with what it inherits."""


@dataclass(frozen=True)
class Fault:
    node: str
    op: str
    device: str
    subgraph: int
    error: float
    """Of the outputs, once this node and those before it are on their devices."""
    pin: str | None
    """`NODE=DEVICE`, if another listed device takes the node."""
    files: tuple[str, ...] = ()
    only_rounding: bool = False
    """Alone, on the reference's inputs, the node is right but for rounding."""


@dataclass(frozen=True)
class Verification:
    """What `Plan.verify` found. Print it for the whole story."""

    tolerance: float
    errors: Mapping[str, float]
    """For each output."""
    ties: tuple[str, ...] = ()
    """Nodes that chose otherwise than the reference, by a near tie. The reference followed their choice."""
    random: tuple[str, ...] = ()
    """Nodes that draw random numbers, and are not comparable. The reference was handed their draws."""
    subgraphs: Mapping[int, SubgraphErrors] = field(default_factory=dict)
    fault: Fault | None = None

    @property
    def max_error(self) -> float:
        return max(self.errors.values(), default=0.0)

    @property
    def ok(self) -> bool:
        return self.max_error <= self.tolerance

    @property
    def culprit(self) -> str | None:
        return self.fault.node if self.fault else None

    def brief(self) -> str:
        verdict = "OK: the error is {:.2g}, within" if self.ok else "MISMATCH: the error is {:.2g}, above"
        lines = [f"{verdict.format(self.max_error)} the tolerance of {self.tolerance:g}."]
        if self.ties:
            lines.append(f"A near tie reorders {listing(self.ties)}. That is no fault, and is not counted.")
        if self.random:
            lines.append(
                f"Not comparable, since random: {listing(self.random)}. The reference got the same draws."
            )
        if fault := self.fault:
            lines.append(
                f"The first node that diverges is {fault.node!r} ({fault.op}) on {fault.device}, in subgraph "
                f"{fault.subgraph}. With it the error becomes {fault.error:.2g}."
            )
            lines.append(
                f"Avoid it with: --pin {shlex.quote(fault.pin)}"
                if fault.pin
                else "No other listed device takes it."
            )
            if fault.only_rounding:
                lines.append(
                    "Alone, that node is right but for rounding. Either its device is wrong only where it "
                    "fuses it, or the model magnifies any rounding, and then no single pin helps."
                )
            lines += [f"It is written with its inputs to {', '.join(fault.files)}."] if fault.files else []
        return "\n".join(map(printable, lines))

    def __str__(self) -> str:
        parts = [
            self.brief(),
            "\n".join(table([["Output", "Error"], *([n, f"{e:.2g}"] for n, e in self.errors.items())], [1])),
        ]
        if worst := sorted(self.subgraphs, key=lambda index: -self.subgraphs[index].own)[:10]:
            rows = (
                [str(i), f"{self.subgraphs[i].own:.2g}", f"{self.subgraphs[i].total:.2g}"]
                for i in sorted(worst)
            )
            parts.append("\n".join(table([["Subgraph", "Own error", "With inherited"], *rows], [0, 1, 2])))
        return "\n\n".join(parts)


def verify(
    plan: Plan,
    inputs: Any = None,
    tolerance: float | None = None,
    folder: str | os.PathLike[str] | None = None,
    always_by_subgraph: bool = False,
) -> Verification:
    """One run of each if they agree. Else one compile for each subgraph, and O(log nodes) more."""
    if tolerance is not None and not tolerance >= 0:
        raise OptionError(f"tolerance is {tolerance!r}. Give a relative error, such as 1e-3.")
    if tolerance is None:
        used = {subgraph.device for subgraph in plan.subgraphs}
        reduced = any(d.name in used and (d.precision or d.float32_as != "float32") for d in plan.devices)
        tolerance = plan.problem.options.tolerance or (REDUCED if reduced else FULL)
    sample = full_sample(plan.problem.source, inputs)
    judge = Judge(plan, [sample], tolerance)
    built = judge.build(plan)
    progress.report("Comparing with the unsplit model")
    got = judge.run(built, sample)
    compared, graph = judge.compare(sample, got), judge.reference.graph
    random = tuple({graph.names[graph.producer[graph.value_ids[name]]]: None for name in judge.draws})
    report = Verification(tolerance, compared.errors, compared.ties, random)
    if not report.ok or always_by_subgraph:
        report = replace(report, subgraphs=_by_subgraph(judge, built, sample))
    return (
        report
        if report.ok
        else replace(report, fault=_fault(judge, built.plan, sample, report.max_error, folder))
    )


def _by_subgraph(judge: Judge, built: Built, sample: Mapping[str, Any]) -> dict[int, SubgraphErrors]:
    plan, cutter = built.plan, Cutter(built.plan)
    crossing = [name for step in plan.steps for name in step.outputs]
    got = judge.run(built, sample, crossing)
    followed = judge.compare(sample, got).followed
    expected = {**sample, **dict(zip(crossing, judge.reference.run(followed, crossing), strict=True))}
    found = {}
    for index, step in enumerate(plan.subgraphs):
        if step in plan.steps:
            progress.report("Running each subgraph on the reference's values", index, len(plan.subgraphs))
            total = max(relative_error(got[name], expected[name]) for name in step.outputs)
            found[index] = SubgraphErrors(_own_error(cutter, step, expected, followed), total)
    return found


def _own_error(
    cutter: Cutter, step: Subgraph, expected: Mapping[str, Any], followed: Mapping[str, Any]
) -> float:
    """NaN for a subgraph that holds a random node or a near tie."""
    graph, nodes = cutter.graph, cutter.nodes(step)
    if not set(nodes).isdisjoint(graph.producer[graph.value_ids[name]] for name in followed):
        return math.nan
    part = cutter.part(step.device, nodes)
    try:
        executable = cutter.problem.target(step.device).backend.compile(part, cutter.tuning(step))
        results = executable.run([expected[port.name] for port in part.inputs])
    except (Refusal, RuntimeError):
        return math.inf
    return relative_error(results, [expected[port.name] for port in part.outputs])


def _fault(judge: Judge, plan: Plan, sample: Mapping[str, Any], error: float, folder: Any) -> Fault | None:
    """By its effect on the outputs: a saturated mask is far off, and does no harm."""
    units = [unit for step in units_in_run_order(plan) for unit in step]
    threshold = max(judge.tolerance, min(error, 1.0) / 4)
    effects = {len(units) - 1: error}

    def diverges(last: int) -> bool:
        progress.report(f"Looking for the first node that diverges: test {len(effects)}")
        effects[last] = judge.effect(plan, units[: last + 1], sample)
        return effects[last] > threshold

    if not units:
        return None
    last = bisect_left(range(len(units) - 1), True, key=diverges)
    problem, unit = plan.problem, units[last]
    name = problem.source.graph.names[unit[0]]
    placement = plan.placements[name]
    device = placement.decision.device
    others = (
        t.name
        for t in reversed(problem.targets)
        if t.name != device and problem.verdicts[t.name][unit[0]].accepted
    )
    home = next((index for index, subgraph in enumerate(plan.subgraphs) if name in subgraph.nodes), -1)
    files = _write_case(judge, plan, unit, sample, Path(folder)) if folder else ()
    return Fault(
        name,
        placement.op,
        device,
        home,
        effects[last],
        next((f"{name}={other}" for other in others), None),
        files,
        home >= 0 and unit[0] not in problem.bodies and _alone(judge, plan, home, unit, sample) < _ROUNDING,
    )


def _alone(judge: Judge, plan: Plan, home: int, unit: Unit, sample: Mapping[str, Any]) -> float:
    cutter, step = Cutter(plan), plan.subgraphs[home]
    part = cutter.part(step.device, unit)
    names = [port.name for port in (*part.inputs, *part.outputs)]
    expected = dict(zip(names, judge.reference.run(sample, names), strict=True))
    return _own_error(cutter, replace(step, nodes=tuple(cutter.graph.names[n] for n in unit)), expected, {})


def _write_case(
    judge: Judge, plan: Plan, unit: Unit, sample: Mapping[str, Any], folder: Path
) -> tuple[str, ...]:
    cutter = Cutter(plan)
    device = plan.placements[cutter.graph.names[unit[0]]].decision.device
    part = (
        cutter.source.cut(unit, *cutter.graph.boundary(unit))
        if unit[0] in plan.problem.bodies
        else cutter.part(device, unit)
    )
    folder.mkdir(parents=True, exist_ok=True)
    files = [
        cutter.source.write(part, folder / "culprit"),
        folder / "culprit-inputs.npz",
        folder / "culprit-expected.npz",
    ]
    for path, ports in zip(files[1:], (part.inputs, part.outputs), strict=True):
        names = [port.name for port in ports]
        write_arrays(path, dict(zip(names, judge.reference.run(sample, names), strict=True)))
    return tuple(map(str, files))
