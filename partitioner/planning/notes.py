"""What the reader of a plan should know about how it came out."""

import warnings
from collections.abc import Iterator, Sequence

from affinity.assign import Assignment

from ..errors import PartitionerWarning
from ..plan import Plan
from ..text import count, listing
from .problem import Problem

_OVERRIDDEN = "A pin is overridden"


def notes_on(problem: Problem, assignment: Assignment, broken: Sequence[Sequence[int]]) -> Iterator[str]:
    """`broken` are the quantised units that a cut parts."""
    graph, decisions = problem.source.graph, assignment.decisions
    for node, pin in list(assignment.overridden.items())[:5]:
        decision = decisions[node]
        yield (
            f"{_OVERRIDDEN}: {pin.pattern!r} names {graph.names[node]!r}, which runs on {decision.device} "
            f"({decision.cause})"
        )
    if broken:
        ops = listing([graph.names[unit[0]] for unit in broken])
        yield f"{count(len(broken), 'quantised unit')} cannot stay whole, and may run in float: {ops}"
    for target in problem.targets:
        column = problem.verdicts[target.name]
        own = [node for node, decision in decisions.items() if decision.device == target.name]
        if doubtful := [node for node in own if column[node].reluctant]:
            names = listing([graph.names[node] for node in doubtful], 3)
            yield f"{target.name} may get extreme values wrong in {names}: {column[doubtful[0]].reason}"
        lower = target.precision or (target.traits.float32_as != "float32" and target.traits.float32_as)
        if own and lower and problem.options.tolerance is None:
            yield (
                f"{target.name} computes in {lower}, below the model's precision. "
                "Bound the error with tolerance= and samples= (--tolerance, --samples)"
            )


def warn_of(plan: Plan) -> None:
    """Raise as warnings the notes that say that the plan is not what the user asked for."""
    for note in (note for part in plan.walk() for note in part.notes if note.startswith(_OVERRIDDEN)):
        warnings.warn(f"{note}.", PartitionerWarning, stacklevel=4)
