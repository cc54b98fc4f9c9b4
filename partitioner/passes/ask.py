"""Holds the first two passes, which check the pins and ask the devices."""

from dataclasses import replace

from affinity.verdict import FOUND_BY_TRYING

from ..core.problem import Problem
from ..planning.groups import must_groups
from ..planning.pins import notes_on_pins
from .context import Context


def check_pins(problem: Problem, context: Context) -> Problem:
    """Raise for a pin that matches nothing or names no listed device, and note those without effect."""
    for note in notes_on_pins(problem):
        problem = problem.with_note(note)
    return problem


def ask_devices(problem: Problem, context: Context) -> Problem:
    """Find the must-groups and the claims for the current model. Earlier claims from failures are kept."""
    problem = replace(problem, must_groups=must_groups(problem.graph, problem.targets))
    failures = [claim for claim in problem.claims if claim.verdict.cause in FOUND_BY_TRYING]
    return replace(problem, claims=(*context.oracle.claims(problem), *failures))
