"""Unrolls a Loop or a Scan by writing out its trips, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from affinity.graph import NodeOutcome
from runtime.onnx_model import all_graphs, all_nodes, bodies

from ....plumbing.text import count
from ..infer import RANDOM_OPS
from ..types import dtype_code, value_type
from ..value_info import Scope
from ..walk import rename, set_nodes
from .splice import Declined, Splice, body_of, weight_node
from .trips import count_trips, counters, within_limit

_MISMATCH = "its body does not match its inputs and outputs"


@dataclass(frozen=True)
class ScanLayout:
    """The number of a Scan's states, and the axis and direction of what it reads and writes."""

    carried: int
    reads: tuple[tuple[int, bool], ...]
    writes: tuple[tuple[int, bool], ...]

    @classmethod
    def of(cls, scan: NodeProto) -> "ScanLayout":
        stated: dict[str, Any] = {a.name: helper.get_attribute_value(a) for a in scan.attribute}

        def walks(side: str, number: int) -> tuple[tuple[int, bool], ...]:
            axes, directions = (
                stated.get(f"scan_{side}_{k}") or [0] * number for k in ("axes", "directions")
            )
            if not len(axes) == len(directions) == number:
                raise Declined(_MISMATCH)
            return tuple(zip(axes, map(bool, directions), strict=True))

        scanned = stated.get("num_scan_inputs", 0)
        if not 0 < scanned <= len(scan.input):
            raise Declined(_MISMATCH)
        carried = len(scan.input) - scanned
        return cls(
            carried, walks("input", scanned), walks("output", len(body_of(scan, "body").output) - carried)
        )


def known_trips(splice: Splice, scope: Scope) -> int:
    """Return the number of trips of the Loop or Scan of `splice`. Raise `Declined` if it cannot unroll."""
    node = splice.owner
    body = body_of(node, "body")
    if node.op_type == "Scan" and splice.opset < 9:
        raise Declined("a Scan of opset 8 is left as it is")
    is_loop = node.op_type == "Loop"
    fewest = max(len(node.output), len(node.input) - 2 if is_loop else 0) + is_loop
    if len(body.input) != len(node.input) or len(node.input) < 2 * is_loop or len(body.output) < fewest:
        raise Declined(_MISMATCH)
    if any(name and scope[name].type.kind == "optional" for name in node.input):
        raise Declined("it carries an optional value")
    if is_loop:
        return count_trips(splice.model, node, body, scope)
    layout = ScanLayout.of(node)
    lengths = set()
    for name, (axis, _) in zip(node.input[layout.carried :], layout.reads, strict=True):
        shape = scope[name].type.shape or ()
        lengths.add(shape[axis] if -len(shape) <= axis < len(shape) else None)
    if not isinstance(length := lengths.pop(), int) or lengths:
        raise Declined("the length of what it scans is known only at run time")
    return within_limit(length)


def unroll(splice: Splice, trips: int) -> list[NodeProto]:
    """Return the nodes of all trips. The copy of a node `n` for trip `k` is called `n#k`.

    Weights, and work that is the same in each trip, appear only once.
    """
    node = splice.owner
    body = splice.private(body_of(node, "body"))
    if node.op_type == "Loop":
        state = list(node.input[2:])
        writes = ((0, False),) * (len(body.output) - 1 - len(state))
    else:
        layout = ScanLayout.of(node)
        state, writes = list(node.input[: layout.carried]), layout.writes
    if not trips:
        return splice.finish(state + _no_rows(splice, body, writes))
    _hoist(splice, body)
    rows = []
    for trip in range(trips):
        if node.op_type == "Loop":
            results = _trip(splice, body, trip, [*map(splice.constant, counters(body, trip)), *state])[1:]
        else:
            results = _trip(splice, body, trip, state + _slices(splice, layout, trip, trips))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    for inner in all_nodes(body.node):
        reason = (
            f"{node.name!r} is unrolled, so it stands {count(trips, 'time')}, from {inner.name + '#0'!r} on"
        )
        splice.provenance.outcomes[inner.name] = NodeOutcome(inner.op_type, "unrolled", reason)
    stacked = [_stack(splice, k, [row[k] for row in rows], *walk) for k, walk in enumerate(writes)]
    return splice.finish(state + stacked)


def _hoist(splice: Splice, body: GraphProto) -> None:
    """Move out of `body` its weights at any depth, and its own nodes that no trip changes."""
    for graph in all_graphs(body):
        splice.nodes += map(weight_node, graph.initializer)
        splice.nodes += [node for node in graph.node if node.op_type == "Constant"]
        del graph.initializer[:]
        set_nodes(graph, (node for node in graph.node if node.op_type != "Constant"))
    varying = {value.name for value in body.input}
    repeated = []
    for node in body.node:
        pure = not (node.domain or bodies(node) or node.op_type in RANDOM_OPS or node.op_type == "Dropout")
        if pure and varying.isdisjoint(node.input):
            splice.nodes.append(node)
        else:
            varying.update(filter(None, node.output))
            repeated.append(node)
    set_nodes(body, repeated)


def _trip(splice: Splice, body: GraphProto, trip: int, arguments: Sequence[str]) -> list[str]:
    copy = splice.private(body, f"#{trip}")
    given = dict(zip((value.name for value in copy.input), arguments, strict=True))
    for node in copy.node:
        rename(node, given)
    for node in all_nodes(copy.node):
        original, node.name = node.name, splice.namer.node(f"{node.name}#{trip}")
        splice.provenance.derive(node.name, original)
    splice.nodes += copy.node
    return [given.get(value.name, value.name) for value in copy.output]


def _slices(splice: Splice, layout: ScanLayout, trip: int, trips: int) -> list[str]:
    slices = []
    for k, (axis, backwards) in enumerate(layout.reads):
        index = splice.constant(np.array(trips - 1 - trip if backwards else trip, np.int64))
        scanned = splice.owner.input[layout.carried + k]
        slices.append(splice.add(f"slice_{k}#{trip}", "Gather", [scanned, index], axis=axis))
    return slices


def _stack(splice: Splice, position: int, rows: list[str], axis: int, backwards: bool) -> str:
    axes = [splice.constant(np.array([axis], np.int64))] if splice.opset >= 13 else []
    attributes = {} if axes else {"axes": [axis]}
    parts = [
        splice.add(f"row_{position}#{trip}", "Unsqueeze", [row, *axes], **attributes)
        for trip, row in enumerate(rows)
    ]
    return splice.add(f"stack_{position}", "Concat", parts[::-1] if backwards else parts, axis=axis)


def _no_rows(splice: Splice, body: GraphProto, writes: Sequence[tuple[int, bool]]) -> list[str]:
    """Return the empty scan outputs of a loop without trips, in the shapes that its body declares."""
    if splice.opset < 14 and any(value_type(value.type).kind != "tensor" for value in body.input):
        raise Declined("it makes no trip, and its opset has no Identity to pass a sequence on")
    empty = []
    for value, (axis, _) in zip(body.output[len(body.output) - len(writes) :], writes, strict=True):
        row = value_type(value.type)
        if row.dtype is None or not row.static:
            raise Declined("it makes no trip, and the shape of its scan outputs is not stated")
        shape: Any = (0, *(row.shape or ()))
        dtype = helper.tensor_dtype_to_np_dtype(dtype_code(row.dtype))
        empty.append(splice.constant(np.moveaxis(np.empty(shape, dtype), 0, axis)))
    for inner in all_nodes(body.node):
        splice.provenance.outcomes[inner.name] = NodeOutcome(
            inner.op_type, "unused", f"{splice.owner.name!r} makes no trip"
        )
    return empty
