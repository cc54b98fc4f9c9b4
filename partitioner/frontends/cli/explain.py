"""Defines the command `partitioner explain`."""

from typing import Annotated

import typer

from .flags import ModelOrFolder, Planning, as_it_runs, with_planning
from .terminal import say

_SHOWN = 10


@with_planning
def command(
    model: ModelOrFolder,
    planning: Planning,
    node: Annotated[
        str | None,
        typer.Argument(
            metavar="[NODE]", help="A node's name or a subgraph's number. With none, the blockers."
        ),
    ] = None,
) -> None:
    """Say why a node is on its device, or which changes would improve the plan most."""
    from ...report.blockers import blockers
    from ...report.explain import GENERAL
    from ...report.fixes import fixes

    plan = as_it_runs(planning.plan(model))
    if node is not None:
        say(plan.explain(node))
        return
    if plan.problem.by_shape:
        say(GENERAL)
    found = blockers(plan)
    for fix in fixes(plan, plan._driver):
        say(f"{fix.flags}\n  {fix.effect()}")
    for blocker in found[:_SHOWN]:
        say(f"{blocker}\n  {' '.join(blocker.reason.split())}")
        if blocker.remark:
            say(f"  {blocker.remark}")
    if not found:
        say("No device refuses a node that it would otherwise get.")
