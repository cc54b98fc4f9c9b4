"""The `partitioner` command. Each subcommand is a module with a function named `command`."""

import sys
import traceback
from collections.abc import Sequence

import typer

from ..errors import PartitionerError
from . import devices, plan
from .exits import Exit, exit_for
from .terminal import complain, session

COMMANDS = {
    "devices": devices.command,
    "plan": plan.command,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and give its exit code. Only a fault of this package prints a traceback."""
    app = typer.Typer(
        help="Split an ONNX or OpenVINO model across devices, and run it as one.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name, command in COMMANDS.items():
        app.command(name)(command)
    try:
        with session():
            typer.main.get_command(app)(sys.argv[1:] if arguments is None else list(arguments), "partitioner")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (PartitionerError, OSError) as error:
        complain(f"error: {error}")
        return exit_for(error)
    except Exception:
        complain(f"{traceback.format_exc()}This is a fault in partitioner. Please report it.")
        return Exit.INTERNAL
    return Exit.OK


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        try:
            typer.echo(f"partitioner {metadata.version('hetero-partitioner')}")
        except metadata.PackageNotFoundError:
            typer.echo("partitioner (not installed)")
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
    ),
) -> None:
    """The options that come before a subcommand."""
