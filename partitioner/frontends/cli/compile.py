"""Defines the command `partitioner compile`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...core.errors import OptionError
from ..plan import Plan
from .flags import Inputs, ModelOrFolder, Planning, sample_for, with_planning
from .terminal import say


@with_planning
def command(
    model: ModelOrFolder,
    planning: Planning,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where to store it.", show_default=False)
    ],
    inputs: Inputs = None,
) -> None:
    """Plan and compile a model, and store the plan with the compiled form of each subgraph."""
    from ...storage.saved import check_free

    check_free(output)
    with planned_once(model, planning) as plan:
        by_shape = plan.problem.by_shape
        if by_shape and not by_shape.padding and not inputs:
            raise OptionError(
                "This model is compiled for each set of shapes, so say which: with --shape, --bucket, or "
                "inputs that have them (-i)."
            )
        compiled = plan.compile(ahead=bool(by_shape and not inputs))
        if inputs:
            sample = sample_for(plan, inputs)
            compiled({name: sample[name] for name in plan.graph.names_of(plan.graph.given_inputs)})
        compiled.save(output)
        say(f"{compiled.plan}\n\nSaved the compiled plan in {output}")


@contextmanager
def planned_once(model: Path, planning: Planning) -> Iterator[Plan]:
    """Plan with a cache, if only a temporary one, so that what planning compiles is not compiled again."""
    with tempfile.TemporaryDirectory(prefix="partitioner-", ignore_cleanup_errors=True) as folder:
        yield (
            planning if planning.cache_dir or model.is_dir() else replace(planning, cache_dir=Path(folder))
        ).plan(model)
