"""`partitioner plan`."""

from .flags import ModelOrFolder, Planning, with_planning
from .terminal import say


@with_planning
def command(model: ModelOrFolder, planning: Planning) -> None:
    """Decide which node runs where, and print the summary."""
    say(str(planning.plan(model)))
