"""Defines the command `partitioner adapt`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ...core.errors import OptionError
from . import flags
from .terminal import complain, say, say_json


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.", show_default=False)],
    devices: flags.Devices = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="By default MODEL's name with .adapted in it."),
    ] = None,
    pin: flags.Pins = None,
    shape: flags.Shapes = None,
    constant: flags.Constants = None,
    tolerance: flags.Tolerance = None,
    samples: flags.Samples = None,
    no_rewrite: flags.NoRewrite = False,
    cache_dir: flags.CacheDir = None,
    as_json: flags.Json = False,
) -> None:
    """Write an ONNX model with the nodes that a device refuses rewritten, and list what still blocks."""
    from ...model.onnx.save import save_model
    from ...report.adaptation import describe
    from ..adapt import adapted

    if not devices:
        raise OptionError("Name the device to adapt the model to, such as -d ORT:QNN.")
    output = output or Path(f"{model.stem}.adapted.onnx")
    flags.check_output(output, model)
    planning = flags.Planning(
        devices,
        pin,
        shape,
        constant,
        tolerance=tolerance,
        samples=samples,
        no_rewrite=no_rewrite,
        cache_dir=cache_dir,
    )
    proto, found = adapted(model, **planning.arguments())
    flags.check_weights_are_safe(output, model)
    save_model(proto, output)
    if as_json:
        say_json(msgspec.to_builtins(found))
        complain(f"Wrote {output}")
    else:
        say(f"{describe(found)}\n\nWrote {output}")
