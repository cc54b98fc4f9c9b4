"""Defines the command `partitioner lower`."""

from pathlib import Path
from typing import Annotated

import typer

from .flags import Constants, Shapes, check_output, check_weights_are_safe
from .terminal import say
from .values import parse_constants, parse_shapes


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.", show_default=False)],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="By default MODEL's name with .lowered in it."),
    ] = None,
    shape: Shapes = None,
    constant: Constants = None,
) -> None:
    """Write an ONNX model with its If, Loop and Scan nodes replaced wherever that is safe."""
    from ...model.onnx.save import save_model
    from ...report.explain import describe_outcome
    from ..onnx_tools import lowered

    output = output or Path(f"{model.stem}.lowered.onnx")
    check_output(output, model)
    rewritten = lowered(model, parse_shapes(shape), parse_constants(constant))
    check_weights_are_safe(output, model)
    save_model(rewritten.proto, output)
    graph = rewritten.graph
    for name, outcome in graph.outcomes.items():
        if outcome.op in ("If", "Loop", "Scan") and outcome.kind != "unused":
            say(f"{name!r} ({outcome.op}) {describe_outcome(outcome)}")
    left = {*graph.names, *(name for nested in graph.nested.values() for name, _ in nested)}
    for name, reason in rewritten.provenance.declined.items():
        if name in left:
            say(f"{name!r} stays, since {reason}.")
    say(f"Wrote {output}")
