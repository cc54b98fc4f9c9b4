"""From a problem to its plan: assign, fit into memory, collect. It asks no device, and is near linear."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from affinity import Decision
from affinity.assign import Assignment, Unplaceable, assign

from ..collect import Collected, Transfer, collect
from ..errors import PartitionerError, PinError, UnsupportedError
from ..graph import ABSENT, Graph, ValueType
from ..plan import ControlStep, Placement, Plan, Ring, Subgraph
from .groups import followers, fusions, quantised_units
from .notes import notes_on
from .pins import pins_of
from .problem import HOST, Problem


def solve(problem: Problem) -> Plan:
    """The same problem always gives the same plan."""
    graph = problem.source.graph
    assignment = place(problem)
    decisions = assignment.decisions
    units = quantised_units(graph)
    collected = gather(problem, decisions, units)
    steps = tuple(step for nodes in collected.subgraphs for step in _steps(problem, decisions, nodes))
    bodies = [body for step in steps if isinstance(step, ControlStep) for body in step.bodies.values()]
    names, columns = graph.names, problem.columns
    return Plan(
        steps=steps,
        devices=tuple(target.planned() for target in problem.targets),
        missing=dict(problem.missing),
        inputs=tuple(graph.value_names[value] for value in graph.inputs),
        outputs=tuple(graph.value_names[value] for value in graph.outputs),
        types=_types(problem, decisions, steps),
        placements={
            names[node]: Placement(
                graph.ops[node], graph.origins[node], decisions[node], tuple([c[node] for c in columns])
            )
            for node in graph.placed
        },
        fates=graph.fates,
        remarks=dict(problem.remarks),
        rings=tuple(Ring(tuple(names[n] for n in r.subgraphs), names[r.isolated]) for r in collected.rings),
        strategy=problem.options.strategy,
        objective=problem.options.objective,
        lower_bound=max(0, collected.lower_bound - len(problem.bodies)) + sum(b.lower_bound for b in bodies),
        notes=(*problem.notes, *notes_on(problem, assignment, [units[index] for index in collected.broken])),
        measured=problem.measured,
        problem=problem,
    )


def place(problem: Problem) -> Assignment:
    """A decision for each placed node."""
    graph = problem.source.graph
    try:
        assignment = assign(
            [node for node in graph.placed if node not in problem.bodies],
            [target.name for target in problem.targets],
            problem.columns,
            must=problem.must_groups,
            pins=pins_of(problem),
            should=quantised_units(graph),
            preferred=problem.preferred,
            follows=followers(graph),
        )
    except Unplaceable as failure:
        error = _explained(problem, failure)
        error.problem = problem  # type: ignore[attr-defined]  # For the dump.
        raise error from None
    driven = Decision(HOST, "control flow", "its bodies have plans of their own, and the host drives it")
    assignment.decisions.update(dict.fromkeys(problem.bodies, driven))
    if problem.budgets or any(target.memory is not None for target in problem.targets):
        from .budgets import fit

        fit(problem, assignment)
    return assignment


def gather(
    problem: Problem, decisions: Mapping[int, Decision], units: Sequence[Sequence[int]], refine: bool = True
) -> Collected:
    """The subgraphs. `refine` moves cuts to small values, which never changes their number."""
    graph = problem.source.graph
    numbers = {name: number for number, name in enumerate([*(t.name for t in problem.targets), HOST])}
    labels = [-1 if copied else numbers[decisions[node].device] for node, copied in enumerate(graph.copied)]
    if any(target.precision for target in problem.targets):
        for node, decision in decisions.items():
            labels[node] += len(numbers) * problem.runs_apart(decision.device, node)
    split = refine and len(set(labels) - {-1}) > 1
    return collect(
        graph.predecessors,
        labels,
        strategy=problem.options.strategy,
        must=problem.must_groups,
        should=units,
        patterns=fusions(graph) if split else (),
        transfers=_transfers(graph) if split else None,
    )


def _transfers(graph: Graph) -> Iterator[Transfer]:
    for value, readers in enumerate(graph.readers):
        if readers and not graph.constant[value]:
            yield graph.producer[value], readers, graph.types[value].nbytes


def _steps(
    problem: Problem, decisions: Mapping[int, Decision], nodes: list[int]
) -> Iterator[Subgraph | ControlStep]:
    graph, device = problem.source.graph, decisions[nodes[0]].device

    def boundary(members: list[int]) -> list[tuple[str, ...]]:
        return [tuple(graph.value_names[value] for value in side) for side in graph.boundary(members)]

    if device != HOST:
        copies = graph.copies_for(nodes)
        every, copied = (
            tuple(graph.names[node] for node in part) for part in (sorted(nodes + copies), copies)
        )
        inputs, outputs = boundary(nodes)
        yield Subgraph(device, every, inputs, outputs, copied)
        return
    for node in nodes:
        inputs, outputs = boundary([node])
        bodies = {name: solve(body) for name, body in problem.bodies[node].items()}
        yield ControlStep(graph.names[node], graph.ops[node], inputs, outputs, bodies)


def _types(
    problem: Problem, decisions: Mapping[int, Decision], steps: Sequence[Subgraph | ControlStep]
) -> dict[str, ValueType]:
    graph = problem.source.graph
    names = [graph.value_names[value] for value in (*graph.inputs, *graph.outputs)]
    names += [name for step in steps for name in step.outputs]
    types = {name: graph.types[graph.value_ids[name]] for name in names}
    if any(target.precision for target in problem.targets):
        from ..precision.layout import half_layout

        layout = half_layout(problem, {node: decision.device for node, decision in decisions.items()})
        types |= {
            name: ValueType(layout.crossing[name], types[name].shape)
            for name in types.keys() & layout.crossing
        }
    return types


def _explained(problem: Problem, failure: Unplaceable) -> PartitionerError:
    graph, nodes = problem.source.graph, failure.nodes
    targets = [problem.targets[at] for at in failure.pin.devices] if failure.pin else problem.targets
    lines = ""
    for target in targets:
        column = problem.verdicts[target.name]
        lines += f"\n  {target.name}: {next(column[n].reason for n in nodes if not column[n].accepted)}"
    subject = f"node {graph.describe(nodes[0])}"
    if failure.pin:
        return PinError(
            f"The pin {failure.pin.pattern!r} puts {subject} on a device that refuses it.{lines}\n"
            "Narrow the pin, or name another device."
        )
    if len(nodes) > 1:
        subject += f" with the {len(nodes) - 1:,} more that cannot be parted from it"
    if problem.source.format != "onnx":
        advice = "Add CPU to the devices, or pass the ONNX file so that ONNX Runtime can take it."
    elif any(target.name == "ORT:CPU" for target in problem.targets):
        advice = "Export the model without this op, or install a runtime that has it."
    else:
        advice = "Add ORT:CPU to the devices."
    unknown = any(v != ABSENT and graph.types[v].dtype is None for v in graph.writes[nodes[0]])
    advice += " No runtime knows the type of its result." if unknown else ""
    return UnsupportedError(f"No listed device can run {subject}.{lines}\n{advice}")
