"""Shows what is known of a problem that has no solution, in the form of a plan."""

from dataclasses import replace
from typing import Any

from affinity import Cause, Decision
from affinity.assign import supporting_devices

from ..core.plan import Placement, PlanData


def unsolved(problem: Any) -> PlanData:
    """Return a plan without steps for a failed problem. It has the verdicts if planning came that far."""
    blank = PlanData((), (), {}, (), (), {}, {}, {}, {}, (), "fewest", "priority", 0, (), {}, problem)
    if problem is None:
        return blank
    graph, by_device, placements = problem.graph, problem.support.verdicts, {}
    for node in graph.placed:
        able = supporting_devices(by_device, [node])
        decision = Decision(problem.targets[able[0]].name if able else "", Cause.SUPPORT, "planning failed")
        verdicts = tuple(on_device[node] for on_device in by_device)
        placements[graph.names[node]] = Placement(graph.ops[node], graph.origins[node], decision, verdicts)
    inputs, outputs = graph.names_of(graph.inputs), graph.names_of(graph.outputs)
    return replace(
        blank,
        devices=tuple(target.planned() for target in problem.targets),
        missing=problem.missing,
        inputs=inputs,
        outputs=outputs,
        types={name: graph.types[graph.value_ids[name]] for name in (*inputs, *outputs)},
        placements=placements,
        outcomes=graph.outcomes,
        remarks=problem.remarks,
    )
