"""Defines the command `partitioner export`."""

from pathlib import Path
from typing import Annotated

import typer

from .compile import planned_once
from .flags import ModelOrFolder, Planning, check_output, check_weights_are_safe, with_planning
from .terminal import say


@with_planning
def command(
    model: ModelOrFolder,
    planning: Planning,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="FILE", help="The .onnx file to write.", show_default=False),
    ],
) -> None:
    """Write a plan as one ONNX file that ONNX Runtime runs, from any language, with the same placement."""
    from ...core.errors import OptionError
    from ...model.onnx.save import save_model
    from ..single_file import check_exportable, single_model

    check_output(output, model)
    if model.is_dir() and output.resolve().parent == model.resolve():
        raise OptionError(f"{str(output)!r} is inside the saved plan. Name a file elsewhere.")
    with planned_once(model, planning) as plan:
        check_exportable(plan)
        if not model.is_dir():
            check_weights_are_safe(output, model)
        program = plan._driver.compile(plan)
        save_model(single_model(program, plan._driver), output, in_one_file=True)
        say(f"{plan._of(program.plan, plan._driver)}\n\nWrote {output}")
