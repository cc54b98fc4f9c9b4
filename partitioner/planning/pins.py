"""Matches the user's pins against the nodes of a model."""

import re
from dataclasses import replace

from affinity.assign import Pin
from affinity.graph import Graph
from affinity.pins import Patterns

from ..core.errors import PinError
from ..core.problem import Problem
from ..devices import targets_in_argument
from ..plumbing.text import listing, suggest

_PART = re.compile(r"(.+)/(?:\w+\.)?[A-Z]\w*", re.DOTALL)
"""The name of a part: that of its node, a slash, perhaps the name of the rule, and its op."""


def pins_of(problem: Problem) -> dict[int, Pin]:
    """Return the strongest pin on each placed node. A pin inside a body counts for the node that holds it."""
    if not problem.options.pins:
        return {}
    graph, patterns = problem.graph, Patterns(problem.options.pins)
    meant: dict[str, tuple[int, ...]] = {}
    found = {}
    for node in graph.placed:
        if node not in problem.bodies:
            matched = own_patterns(patterns, graph, node) or inner_patterns(patterns, graph, node)
            if matched and (typed := problem.options.pins[matched[0]]) not in meant:
                meant[typed] = _pin(problem, matched[0]).devices
            if matched and meant[typed]:
                found[node] = Pin(matched[0], meant[typed])
    return found


def own_patterns(patterns: Patterns, graph: Graph, node: int) -> list[str]:
    """Return the patterns that match a node, or the user's node that it came from, strongest first."""
    name, op, origin = graph.names[node], graph.ops[node], graph.origins[node]
    origin_op = graph.outcomes[origin].op if origin in graph.outcomes else ""
    makers = [name]
    while maker := graph.rewritten_from.get(makers[-1]):
        makers.append(maker)
    if (first := makers[-1]) != name and (
        found := patterns.matching(first, graph.outcomes[first].op, origin, origin_op)
    ):
        return found  # A pin on a rewritten node is stronger than any on its parts.
    return patterns.matching(name, op, origin, origin_op)


def inner_patterns(patterns: Patterns, graph: Graph, node: int) -> list[str]:
    """Return the strongest matching pattern of each node inside this node's bodies."""
    return [pattern for inner in graph.nested.get(node, ()) for pattern in patterns.matching(*inner)[:1]]


def _pin(problem: Problem, pattern: str) -> Pin:
    typed = problem.options.pins[pattern]
    targets = targets_in_argument(f"The pin {pattern!r}", typed, problem.targets, problem.missing)
    return Pin(pattern, tuple(problem.targets.index(target) for target in targets))


def with_parts_as_nodes(problem: Problem) -> Problem:
    """Turn each pin on a part, as an earlier plan names it, into a pin on the node that it was made from.

    A pin on the node itself wins, and otherwise that on its first part.
    """
    graph, pins, on_parts = problem.graph, dict(problem.options.pins), dict[str, str]()
    inner = {name for nested in graph.nested.values() for name, _ in nested}

    def exists(name: str) -> bool:
        return name in graph.node_ids or name in graph.outcomes or name in inner

    for pattern in problem.options.pins:
        node = pattern
        while not exists(node) and (match := _PART.fullmatch(node)):
            node = match[1]
        if node != pattern and exists(node):
            on_parts.setdefault(node, pins.pop(pattern))
    if not on_parts:
        return problem
    note = f"Pins on parts of {listing(list(on_parts), 3)} count as pins on the whole of each node"
    return replace(problem, options=replace(problem.options, pins=on_parts | pins)).with_note(note)


def notes_on_pins(problem: Problem) -> list[str]:
    """Return notes on pins without effect. Raise for a pin that matches nothing or names no listed device."""
    pins, graph = problem.options.pins, problem.graph
    if not pins:
        return []
    nodes = [
        *zip(graph.names, graph.ops, strict=True),
        *((name, outcome.op) for name, outcome in graph.outcomes.items()),
        *(inner for nested in graph.nested.values() for inner in nested),
    ]
    patterns = Patterns(pins)
    live = {pattern for node in nodes for pattern in patterns.matching(*node)}
    for pattern in pins:
        if pattern not in live:
            known = [*(name for name, _ in nodes), *{f"op:{op}": None for _, op in nodes}]
            hint = suggest(pattern, known) or " Give a node's name, a glob such as '/head/*', or 'op:Type'."
            raise PinError(f"The pin {pattern!r} matches no node.{hint}")
    devices = {typed: pattern for pattern, typed in pins.items()}
    return [
        f"Pins to {typed} have no effect, since it is not on this machine"
        for typed, pattern in devices.items()
        if not _pin(problem, pattern).devices
    ]
