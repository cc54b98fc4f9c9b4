"""Counts the trips of a Loop, where their number is known before it runs."""

from collections import ChainMap

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from ....core.model import Provenance
from ..propagate import propagate
from ..types import value_type
from ..value_info import Scope, ValueInfo
from ..walk import reads
from .splice import Declined, single, weight_node
from .standalone import standalone

MAX_TRIPS = 64

_AT_RUN_TIME = "its number of trips is known only at run time"


def counters(body: GraphProto, trip: int) -> list[np.ndarray]:
    """Return the first two inputs of a Loop's body, each as a scalar or one element, as it declares them."""
    ranks = [len(value_type(value.type).shape or ()) for value in body.input[:2]]
    return [np.full((1,) * ranks[0], trip, np.int64), np.full((1,) * ranks[1], True)]


def within_limit(trips: int) -> int:
    if trips > MAX_TRIPS:
        raise Declined(f"it makes more than {MAX_TRIPS} trips")
    return trips


def count_trips(model: ModelProto, loop: NodeProto, body: GraphProto, scope: Scope) -> int:
    """Return a Loop's number of trips by following its condition from trip to trip, or raise `Declined`.

    That covers a constant condition, a counter, and a carried value that grows until it has some shape.
    """
    limit = single(scope, loop.input[0]) if loop.input[0] else MAX_TRIPS + 1
    going = single(scope, loop.input[1]) if loop.input[1] else True
    if (limit is not None and limit <= 0) or (going is not None and not going):
        return 0
    if limit is None or going is None:
        raise Declined(_AT_RUN_TIME)
    formal = [value.name for value in body.input]
    results = [value.name for value in body.output]
    updates = dict(zip(formal[2 : len(loop.input)], results[1:], strict=False))
    nodes, needed = _deciding(body, updates)
    updates = {name: result for name, result in updates.items() if name in needed}
    known = {name: scope[start] for name, start in zip(formal[2:], loop.input[2:], strict=False)}
    for made in range(1, min(int(limit), MAX_TRIPS + 1)):
        known.update(zip(formal, map(ValueInfo.of_array, counters(body, made - 1)), strict=False))
        trip = standalone(model, nodes, [results[0], *updates.values()], ChainMap(known, scope))
        infos = propagate(trip, Provenance())
        if (going := single(infos, results[0])) is None:
            raise Declined(_AT_RUN_TIME)
        if not going:
            return made
        if not updates and formal[0] not in needed:
            break
        known.update({name: infos[result] for name, result in updates.items()})
    return within_limit(int(limit))


def _deciding(body: GraphProto, updates: dict[str, str]) -> tuple[list[NodeProto], set[str]]:
    """Return the nodes and the values that the condition depends on, in this trip or a later one."""
    sources = {name: read for node in body.node for read in [reads(node)] for name in node.output if name}
    sources.update({name: [result] for name, result in updates.items()})
    needed: set[str] = set()
    pending = [body.output[0].name]
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            pending += sources.get(name, ())
    weights = [weight_node(tensor) for tensor in body.initializer if tensor.name in needed]
    return weights + [node for node in body.node if needed.intersection(node.output)], needed
