"""Defines the command `partitioner branches`."""

from dataclasses import asdict
from typing import Annotated

import typer

from ..branches import find_branches
from .flags import Json, Model
from .terminal import say, say_json


def command(
    model: Model,
    leaf: Annotated[
        list[str] | None, typer.Option(metavar="FUNCTION", help="A function not to enter.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the nodes at which run-time values decide what runs."""
    found = find_branches(model, leaf or ())
    if as_json:
        say_json([asdict(branch) for branch in found])
    else:
        say("\n".join(map(str, found)) or "No branches: the same nodes run for every input.")
