"""Verifies and dumps a model that is planned by shape, on the plans that a call with the inputs would run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.plan import PlanData, joined
from ..driver import Driver
from ..model.generated_inputs import full_sample
from ..model.reference import Reference
from ..model.signature import Sample
from ..shapes.router import ShapeRouter
from ..shapes.specializer import Phase
from ..verify.error import relative_error
from .dump import dump
from .verification import Verification, chosen_tolerance, verify

Folder = str | os.PathLike[str]


def run_phases(
    plan: PlanData, driver: Driver, sample: Sample
) -> tuple[list[tuple[Phase, Sample]], list[Any]]:
    """Run once. Return each phase with its inputs, or none if the general plan ran, and the outputs."""
    waiting = replace(plan.options, shapes=replace(plan.options.shapes, background=False))
    plan, seen = replace(plan, problem=replace(plan.problem, options=waiting)), list[tuple[Phase, Sample]]()
    router = ShapeRouter(plan, driver, lambda each, its: its.compile(each))

    def watch(phase: Phase, values: Sequence[Any]) -> None:
        own = phase.program.plan
        given = own.graph.names_of(own.graph.given_inputs)
        seen.append((phase, dict(zip(given, values, strict=False))))

    results = router.run([sample[name] for name in plan.inputs], watch=watch)
    return seen if router.latest else [], results


def verify_by_shape(
    plan: PlanData, driver: Driver, inputs: Any, tolerance: float | None, folder: Folder | None
) -> Verification:
    """Compare a call with the unpadded, uncut model. On a mismatch, look for the culprit phase by phase."""
    chosen_tolerance(plan, tolerance)
    model = plan.problem.original or plan.model
    sample = full_sample(model, inputs)
    phases, results = run_phases(plan, driver, sample)
    if not phases:
        return verify(plan, driver.context(), inputs, tolerance, folder)
    tolerance = chosen_tolerance(
        joined([s.program.plan for s, _ in phases], phases[0][0].model.graph), tolerance
    )
    expected = Reference(model).run(sample, plan.outputs)
    errors = {
        name: relative_error(*pair) for name, *pair in zip(plan.outputs, results, expected, strict=True)
    }
    whole, reports, before = Verification(tolerance, errors), [], 0
    for phase, given in () if whole.ok else phases:
        reports.append(report := verify(phase.program.plan, driver.context(), given, tolerance, folder))
        if not report.ok:
            fault = report.fault and replace(report.fault, subgraph=report.fault.subgraph + before)
            subgraphs = {at + before: each for at, each in report.subgraphs.items()}
            shown = report.errors if report.ties or report.random else errors
            return replace(report, errors=shown, subgraphs=subgraphs, fault=fault)
        before += len(phase.program.plan.subgraphs)
    ties, random = (
        tuple(name for each in reports for name in getattr(each, kind)) for kind in ("ties", "random")
    )
    if ties or random:  # Only a reference that follows these choices can be compared, and each phase had one.
        return Verification(
            tolerance, {name: e for each in reports for name, e in each.errors.items()}, ties, random
        )
    return whole


def dump_by_shape(plan: PlanData, driver: Driver, folder: Folder, inputs: Any) -> Path:
    """Dump, time and verify the plans that a call with these inputs runs."""
    phases, _ = run_phases(plan, driver, full_sample(plan.model, inputs))
    return dump_phases(phases, driver, folder) if phases else dump(plan, driver, folder, inputs)


def dump_phases(phases: Sequence[tuple[Phase, Sample | None]], driver: Driver, folder: Folder) -> Path:
    """Dump the first phase into `folder`, and later ones into `folder/phase-2` and so on."""
    reports = [
        dump(phase.program.plan, driver, Path(folder, f"phase-{number}") if number > 1 else folder, given)
        for number, (phase, given) in enumerate(phases, 1)
    ]
    return reports[0]
