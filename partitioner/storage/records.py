"""Problems and plans as JSON data, and back. docs/formats.md describes the keys."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any, TypeVar

from affinity import Decision, Verdict

from ..graph import Fate, ValueType
from ..plan import ControlStep, Placement, Plan, Ring, Subgraph
from ..planning.problem import Problem

T = TypeVar("T", bound=Hashable)
Record = dict[str, Any]


def _tabled(items: Iterable[T | None], table: dict[T, int]) -> list[int | None]:
    return [None if item is None else table.setdefault(item, len(table)) for item in items]


def _decisions(decisions: Mapping[int, Decision], nodes: int) -> Record:
    table: dict[Decision, int] = {}
    by_node = _tabled(map(decisions.get, range(nodes)), table)
    return {"table": [astuple(decision) for decision in table], "by_node": by_node}


def _decisions_of(record: Record, order: Sequence[int]) -> dict[int, Decision]:
    table = [Decision(*fields) for fields in record["table"]]
    return {node: table[at] for node, at in zip(order, record["by_node"], strict=True) if at is not None}


def problem_record(problem: Problem) -> Record:
    """All but the model, the devices, the options and the bodies. Nodes go by position."""
    table: dict[Verdict, int] = {}
    columns = [_tabled(column, table) for column in problem.columns]
    return {
        "verdicts": {"table": [astuple(verdict) for verdict in table], "by_device": columns},
        "must_groups": [list(group) for group in problem.must_groups],
        "preferred": _decisions(problem.preferred, len(problem.source.graph)),
        "held": dict(problem.held),
        "budgets": dict(problem.budgets),
        "lowered": list(problem.lowered),
        "remarks": dict(problem.remarks),
        "notes": list(problem.notes),
        "measured": dict(problem.measured),
    }


def problem_of(record: Record, blank: Problem, order: Sequence[int]) -> Problem:
    """`blank`, filled in. `order` gives the node at each of the record's positions."""
    table = [Verdict(*fields) for fields in record["verdicts"]["table"]]
    if sorted(order) != list(range(len(blank.source.graph))):
        raise ValueError("the nodes are not those of the model")
    verdicts = {
        target.name: [table[at] for _, at in sorted(zip(order, column, strict=True))]
        for target, column in zip(blank.targets, record["verdicts"]["by_device"], strict=True)
    }
    return replace(
        blank,
        verdicts=verdicts,
        must_groups=[sorted(order[at] for at in group) for group in record["must_groups"]],
        preferred=_decisions_of(record["preferred"], order),
        held=record["held"],
        budgets=record["budgets"],
        lowered=tuple(record["lowered"]),
        remarks=record["remarks"],
        notes=tuple(record["notes"]),
        measured=record["measured"],
    )


def plan_record(plan: Plan, steps: Sequence[Record]) -> Record:
    """`steps` has, for each step, the keys that name its files and its bodies."""
    graph = plan.problem.source.graph
    decisions = {graph.node_ids[name]: placement.decision for name, placement in plan.placements.items()}
    return {
        "inputs": plan.inputs,
        "outputs": plan.outputs,
        "states": [state.name for state in graph.states],
        "types": {name: [known.dtype, known.shape, known.kind] for name, known in plan.types.items()},
        "steps": [{**vars(step), **files} for step, files in zip(plan.steps, steps, strict=True)],
        "nodes": graph.names,
        "copied": [name for name, copied in zip(graph.names, graph.copied, strict=True) if copied],
        "origins": {
            name: origin for name, origin in zip(graph.names, graph.origins, strict=True) if name != origin
        },
        "fates": {name: astuple(fate) for name, fate in plan.fates.items()},
        "decisions": _decisions(decisions, len(graph)),
        "rings": [astuple(ring) for ring in plan.rings],
        "lower_bound": plan.lower_bound,
        "notes": plan.notes,
        "problem": problem_record(plan.problem),
    }


def types_of(record: Record) -> dict[str, ValueType]:
    stated = record["types"].items()
    return {
        name: ValueType(dtype, None if shape is None else tuple(shape), kind)
        for name, (dtype, shape, kind) in stated
    }


def fates_of(record: Record) -> dict[str, Fate]:
    return {name: Fate(*fields) for name, fields in record["fates"].items()}


def plan_of(record: Record, blank: Problem, bodies: Mapping[str, Mapping[str, Plan]]) -> Plan:
    """The plan as it was saved, not solved again. `bodies` has the plans within each driven node."""
    graph = blank.source.graph
    order = [graph.node_ids[name] for name in record["nodes"]]
    inner = {
        graph.node_ids[node]: {name: p.problem for name, p in held.items()} for node, held in bodies.items()
    }
    problem = problem_of(record["problem"], replace(blank, bodies=inner), order)
    columns = problem.columns
    return Plan(
        steps=tuple(_step(step, bodies) for step in record["steps"]),
        devices=tuple(target.planned() for target in problem.targets),
        missing=problem.missing,
        inputs=tuple(record["inputs"]),
        outputs=tuple(record["outputs"]),
        types=types_of(record),
        placements={
            graph.names[n]: Placement(graph.ops[n], graph.origins[n], decision, tuple(c[n] for c in columns))
            for n, decision in _decisions_of(record["decisions"], order).items()
        },
        fates=fates_of(record),
        remarks=problem.remarks,
        rings=tuple(Ring(tuple(members), isolated) for members, isolated in record["rings"]),
        strategy=problem.options.strategy,
        objective=problem.options.objective,
        lower_bound=record["lower_bound"],
        notes=tuple(record["notes"]),
        measured=problem.measured,
        problem=problem,
    )


def _step(step: Record, bodies: Mapping[str, Mapping[str, Plan]]) -> Subgraph | ControlStep:
    inputs, outputs = tuple(step["inputs"]), tuple(step["outputs"])
    if "bodies" in step:
        return ControlStep(step["node"], step["op"], inputs, outputs, bodies[step["node"]])
    return Subgraph(step["device"], tuple(step["nodes"]), inputs, outputs, tuple(step["copied"]))
