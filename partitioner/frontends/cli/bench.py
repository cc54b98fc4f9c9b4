"""Defines the command `partitioner bench`."""

from dataclasses import replace
from functools import partial

from ...core.errors import PartitionerError
from ...core.plan import PlanData
from ...model.signature import Sample, checked_samples
from ...plumbing.table import table
from ...plumbing.text import duration
from ..plan import Plan
from .flags import Inputs, Json, Model, Planning, sample_for, with_planning
from .terminal import complain, say, say_json


@with_planning
def command(model: Model, planning: Planning, inputs: Inputs = None, as_json: Json = False) -> None:
    """Compare the times of the plan by priority, the plan for latency, and each device alone."""
    from ...passes.objectives.place import place_for_objective
    from ...passes.objectives.race import race, typical
    from ...planning.solve import solve
    from ...verify.error_meter import ErrorMeter

    planned = replace(planning, objective="priority").plan(model)
    first, sample = _as_a_call_runs(planned, sample_for(planned, inputs))
    problem = first.problem
    context = planned._driver.context([sample])
    meter = ErrorMeter(problem, context.build, [sample], 1e-2)
    for_latency = replace(problem, options=replace(problem.options, objective="latency"))
    plans: dict[str, PlanData] = {
        "by priority": first,
        "for latency": solve(place_for_objective(for_latency, context)),
    }
    unable = {}
    for target in problem.targets:
        try:
            options = replace(problem.options, pins={}, strict=True)
            plans[f"{target.name} alone"] = solve(
                replace(problem, targets=(target,), options=options, bodies={})
            )
            meter.build(plans[f"{target.name} alone"])
        except PartitionerError as error:
            plans.pop(f"{target.name} alone", None)
            unable[target.name] = str(error).splitlines()[0]
    programs = [meter.build(plan) for plan in plans.values()]
    times = race([partial(each.run, [sample[name] for name in first.inputs]) for each in programs])
    rows = [
        {
            "plan": label,
            "subgraphs": len(each.plan.subgraphs),
            "seconds": typical(own),
            "least": min(own),
            "most": max(own),
            "error": meter.errors(each)[0],
        }
        for label, each, own in zip(plans, programs, times, strict=True)
    ]
    if as_json:
        from ...plumbing.plain import plain

        say_json(plain({"plans": rows, "cannot_run_alone": unable}))
        return
    cells = [
        [
            label,
            str(len(each.plan.subgraphs)),
            duration(typical(own)),
            f"{duration(min(own))} to {duration(max(own))}",
            f"{typical(own) / min(map(typical, times)):.2f}",
            f"{row['error']:.2g}",
        ]
        for label, each, own, row in zip(plans, programs, times, rows, strict=True)
    ]
    say(
        "\n".join(
            table([["Plan", "Subgraphs", "Median", "Range", "Over the best", "Error"], *cells], range(1, 6))
        )
    )
    for device, reason in unable.items():
        say(f"{device} cannot run it alone. {reason}")
    if emulated := [device.name for device in first.devices if device.emulated]:
        say(f"The times of {', '.join(emulated)} are those of an emulation, and say nothing of the hardware.")


def _as_a_call_runs(plan: Plan, sample: Sample) -> tuple[PlanData, Sample]:
    """Return the plan that a call with this sample runs, and its inputs. Of phases, take the heaviest."""
    from ...planning.work import operations
    from ...report.by_shape import run_phases

    phases = run_phases(plan, plan._driver, sample)[0] if plan.problem.by_shape else []
    plans = [(phase.program.plan, given) for phase, given in phases]
    if not plans:
        return plan, sample
    work = [sum(operations(each.graph, node) for node in each.graph.placed) for each, _ in plans]
    own, given = plans[at := work.index(max(work))]
    if len(plans) > 1:
        complain(f"This call has {len(plans)} phases. Phase {at + 1}, which has the most work, is timed.")
    return own, checked_samples(own.model, [given])[0]
