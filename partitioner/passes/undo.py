"""Undoes rewrites after the plan that they led to has failed."""

from collections.abc import Mapping

from ..core.model import Rewrite
from ..core.problem import Problem
from .context import Context
from .control_flow import split_bodies
from .precision import choose_precision
from .rewrite_log import without_rewrites


def undo_rewrites(problem: Problem, useless: Mapping[Rewrite, str], context: Context) -> Problem:
    """Bring the rewritten nodes back, and run the passes that they have missed."""
    if not useless or problem.original is None:
        return problem
    problem = without_rewrites(problem, useless, context)
    return choose_precision(split_bodies(problem, context, {rewrite.node for rewrite in useless}), context)
