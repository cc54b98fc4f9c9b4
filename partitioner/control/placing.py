"""Getting the work inside control flow onto preferred devices: lower an If, or drive it from the host."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from affinity.assign import takers
from affinity.pins import Patterns

from ..costs.work import operations
from ..errors import ModelError, UnsupportedError
from ..formats.onnx.read import with_lowered
from ..formats.onnx.source import OnnxSource
from ..graph import ABSENT
from ..planning.ask import Asker
from ..planning.groups import LAYERS
from ..planning.pins import inner_patterns, own_patterns
from ..planning.problem import Problem
from ..planning.solve import place

HEAVY = 2**17
"""Operations in one node, with each open dimension as 1, that make a body worth its hand-overs."""


def with_control_flow(problem: Problem, asker: Asker) -> Problem:
    """`problem` with Ifs lowered and bodies split wherever that helps, and a remark on each node that
    stays.
    """
    remarks: dict[str, list[str]] = {}
    problem = _lower(problem, asker, remarks)
    source = cast(OnnxSource, problem.source)
    bodies = {}
    for node in _holders(problem):
        name = source.graph.names[node]
        said = remarks.setdefault(name, [])
        if name in source.declined and source.graph.ops[node] != "If":
            said.append(f"It is not unrolled, since {source.declined[name]}.")
        found = _why_whole(problem, node) or _split(problem, asker, node)
        if isinstance(found, str):
            said.append(f"It stays whole, since {found}.")
        else:
            bodies[node] = found
    left = {name: " ".join(said) for name, said in remarks.items() if name in source.graph.node_ids}
    return replace(problem, bodies=bodies, remarks=left)


def _holders(problem: Problem) -> list[int]:
    graph = problem.source.graph
    return [node for node in graph.nested if graph.ops[node] in ("If", "Loop", "Scan")]


def _home(problem: Problem, node: int) -> int:
    """The priority of the first device that takes `node`. Past the last, if none does."""
    return min(takers(problem.columns, [node]), default=len(problem.targets))


def _pinned_inside(problem: Problem, node: int) -> bool:
    return bool(inner_patterns(Patterns(problem.options.pins), problem.source.graph, node))


def _why_whole(problem: Problem, node: int) -> str | None:
    """Why nothing is to be done about a node, whatever it holds."""
    graph = problem.source.graph
    if pins := own_patterns(Patterns(problem.options.pins), graph, node):
        return f"the pin {pins[0]!r} names it"
    if _pinned_inside(problem, node):
        return None
    if not (home := _home(problem, node)):
        return "the first device runs it as it is"
    weights = sum(graph.nested_bytes.values()) + graph.constant_bytes
    for target in problem.targets[:home]:
        if target.memory is not None and weights > target.memory and home < len(problem.targets):
            return f"the model's weights are over the budget of {target.name}"
    return None


def _lower(problem: Problem, asker: Asker, remarks: dict[str, list[str]]) -> Problem:
    source = cast(OnnxSource, problem.source)
    graph = source.graph
    homes = {
        graph.names[node]: _home(problem, node)
        for node in _holders(problem)
        if graph.ops[node] == "If" and not _why_whole(problem, node) and not _pinned_inside(problem, node)
    }
    while homes:
        lowered, outcome = with_lowered(source, homes)
        setbacks = {name: outcome.declined[name] for name in homes if name in outcome.declined}
        if not setbacks:
            trial = asker.problem(lowered, notes=problem.notes, lowered=tuple(homes))
            for name, home in homes.items():
                made = (lowered.graph.node_ids.get(each) for each in outcome.descendants(name))
                if stuck := [n for n in made if n is not None and _home(trial, n) >= home]:
                    setbacks[name] = f"no device that comes earlier takes {lowered.graph.describe(stuck[0])}"
            if not setbacks:
                return trial
        for name, reason in setbacks.items():
            remarks[name] = [f"It is not lowered, since {reason}."]
            del homes[name]
    return problem


def _split(problem: Problem, asker: Asker, node: int) -> dict[str, Problem] | str:
    """A problem for each body, or why the node had better stay whole."""
    source = cast(OnnxSource, problem.source)
    graph, home = source.graph, _home(problem, node)
    operands = graph.reads[node][: len(source.nodes[node].input)]
    if any(node in group for group in problem.must_groups):
        return "it shares a value that cannot cross between devices"
    if any(v != ABSENT and graph.constant[v] and graph.producer[v] != ABSENT for v in operands):
        return "one of its operands is computed from weights"
    try:
        bodies = {
            name: with_control_flow(asker.problem(body), asker) for name, body in source.bodies(node).items()
        }
        gains = [_gains(part, home) for body in bodies.values() for part in body.walk()]
    except (ModelError, UnsupportedError) as error:
        if home == len(problem.targets) and isinstance(error, UnsupportedError):
            raise
        return f"its bodies cannot be planned apart: {str(error).splitlines()[0]}"
    if bodies and (any(gains) or home == len(problem.targets) or _pinned_inside(problem, node)):
        return bodies
    return "its bodies hold no heavy work that an earlier device takes"


def _gains(body: Problem, home: int) -> bool:
    graph, earlier = body.source.graph, {target.name for target in body.targets[:home]}
    return any(
        decision.device in earlier and graph.ops[node] in LAYERS and operations(graph, node) >= HEAVY
        for node, decision in place(body).decisions.items()
    )
