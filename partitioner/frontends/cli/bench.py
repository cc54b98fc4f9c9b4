"""Defines the command `partitioner bench`."""

from dataclasses import replace
from functools import partial

from ...core.errors import PartitionerError
from ...plumbing.table import table
from ...plumbing.text import duration
from .flags import Inputs, Json, Model, Planning, sample_for, with_planning
from .terminal import say, say_json


@with_planning
def command(model: Model, planning: Planning, inputs: Inputs = None, as_json: Json = False) -> None:
    """Compare the times of the plan by priority, the plan for latency, and each device alone."""
    from ...passes.objectives.place import place_for_objective
    from ...passes.objectives.race import race, typical
    from ...planning.solve import solve
    from ...verify.error_meter import ErrorMeter

    first = replace(planning, objective="priority").plan(model)
    problem, sample = first.problem, sample_for(first, inputs)
    context = first._driver.context([sample])
    meter = ErrorMeter(problem, context.build, [sample], 1e-2)
    for_latency = replace(problem, options=replace(problem.options, objective="latency"))
    plans = {"by priority": first, "for latency": solve(place_for_objective(for_latency, context))}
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
