"""Defines the command `partitioner run`."""

import json
import statistics
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from runtime.tensors import is_float

from ...model.array_files import write_arrays
from ...plumbing.files import write_atomically
from ...plumbing.table import table
from ...plumbing.text import count, duration
from ...report.trace import chrome_trace
from ..plan import LatestPlan
from .flags import Inputs, ModelOrFolder, Planning, check_output, sample_for, with_planning
from .terminal import say

LOCAL_RAY = "-"
"""The value of `--ray` when it is given no address."""


@with_planning
def command(
    model: ModelOrFolder,
    planning: Planning,
    inputs: Inputs = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the outputs as .npz.")
    ] = None,
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="Run so many times, and show the median.")
    ] = 1,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the times, for Perfetto.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="[ADDRESS]", help="Run each device in a Ray actor.")
    ] = None,
) -> None:
    """Plan, compile and run a model or a saved plan."""
    for path in filter(None, (output, trace)):
        check_output(path, model)
    address = None if ray == LOCAL_RAY else ray
    if ray:
        from ...devices.ray import connect

        connect(address)  # Connect before planning, since a device may exist only on a worker.
    plan = planning.plan(model)
    sample = sample_for(plan, inputs)
    session, plan = plan._session("ray" if ray else "local", address)
    spans, seconds, latest = [], [], LatestPlan(session, plan)
    if plan.problem.by_shape:  # The first call compiles, which is not what is timed.
        session.profile_sample(sample)
    for _ in range(repeat):
        results, own = session.profile_sample(sample)
        spans += own
        seconds.append(own[-1].end - own[0].start)
    plan = latest.get()
    outputs = {port.name: value for port, value in zip(session.outputs, results, strict=True)}
    say(f"{plan}\n")
    say(
        "\n".join(
            table([["Output", "Type", "Values"], *([name, *_described(v)] for name, v in outputs.items())])
        )
    )
    took = f"The median of {count(repeat, 'run')} is" if repeat > 1 else "The first run took"
    say(f"\n{took} {duration(statistics.median(seconds))}{'' if inputs else ', on generated inputs'}.")
    if output:
        write_arrays(output, outputs)
    if trace:
        write_atomically(trace, json.dumps(chrome_trace(plan, spans)))


def _described(value: Any) -> list[str]:
    if not isinstance(value, np.ndarray):
        return [type(value).__name__, "" if value is None else count(len(value), "item")]
    numeric = value.size and (is_float(value.dtype) or value.dtype.kind in "iub")
    span = f"{float(value.min()):.4g} to {float(value.max()):.4g}" if numeric else ""
    return [f"{value.dtype.name}{list(value.shape)}", span]
