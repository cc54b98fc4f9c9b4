"""Adds or undoes rewrites after a plan was tried, and runs the passes that the changed nodes have missed."""

from collections.abc import Collection, Mapping

from ..core.model import Rewrite
from ..core.problem import Problem
from .context import Context
from .control_flow import split_bodies
from .precision import choose_precision
from .rewrite import rewrite_refusals
from .rewrite_log import without_rewrites


def rewrite_late(problem: Problem, refused: Collection[str], context: Context) -> Problem:
    """Try the rules on nodes that a device turned out to refuse, to fail on, or to get wrong."""
    if not refused or problem.loaded:
        return problem
    after = rewrite_refusals(problem, context, refused)
    return after if after.claims is problem.claims else choose_precision(after, context)


def undo_rewrites(problem: Problem, useless: Mapping[Rewrite, str], context: Context) -> Problem:
    """Bring the rewritten nodes back, and run the passes that they have missed."""
    if not useless or problem.original is None:
        return problem
    problem = without_rewrites(problem, useless, context)
    return choose_precision(split_bodies(problem, context, {rewrite.node for rewrite in useless}), context)
