"""`partitioner lower`."""

from pathlib import Path
from typing import Annotated

import typer

from .flags import Constants, Model, Shapes, check_output
from .terminal import say
from .values import parse_constants, parse_shapes


def command(
    model: Model,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="By default MODEL's name with .lowered in it."),
    ] = None,
    shape: Shapes = None,
    constant: Constants = None,
) -> None:
    """Write an ONNX model with its If, Loop and Scan nodes replaced wherever that is safe."""
    from ..control.lowering import lowered
    from ..debug.explain import became
    from ..formats.onnx.save import save_model

    output = output or Path(f"{model.stem}.lowered.onnx")
    check_output(output, model)
    source = lowered(model, parse_shapes(shape), parse_constants(constant))
    save_model(source.model, output)
    graph = source.graph
    for name, fate in graph.fates.items():
        if fate.op in ("If", "Loop", "Scan") and fate.kind != "unused":
            say(f"{name!r} ({fate.op}) {became(fate)}")
    left = {*graph.names, *(name for held in graph.nested.values() for name, _ in held)}
    for name, reason in source.declined.items():
        if name in left:
            say(f"{name!r} stays, since {reason}.")
    say(f"Wrote {output}")
