"""Defines the command `partitioner verify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from .exits import Exit
from .flags import Inputs, ModelOrFolder, Planning, sample_for, with_planning
from .terminal import say


@with_planning
def command(
    model: ModelOrFolder,
    planning: Planning,
    inputs: Inputs = None,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="FOLDER", help="Where the wrong node is written, if any is."),
    ] = Path("culprit"),
) -> None:
    """Compare with the unsplit model, and find the first wrong node if the error exceeds --tolerance."""
    plan = (planning if planning.samples else replace(planning, tolerance=None)).plan(model)
    report = plan.verify(sample_for(plan, inputs), planning.tolerance, output)
    say(str(report))
    if not report.ok:
        raise typer.Exit(Exit.MISMATCH)
