"""Adds range probes to a model: nodes that measure the range of each float32 value, in bodies too."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from ..walk import Names
from .typed_graph import FLOAT, PORT, Scope, Step, TypedGraph, Value

PEAK, LEAST = "peak", "least"
RangeProbe = tuple[Value, str]


def add_range_probes(typed_graph: TypedGraph, with_least: set[Value]) -> tuple[str, list[RangeProbe]]:
    """Give the model one more output, a vector. Return its name, and the probe behind each element.

    `PEAK` is the largest finite magnitude. `LEAST` is the smallest magnitude above zero, negated, so that
    readings combine by their maximum. A value that is never computed reads minus infinity.
    """
    names, node_names = Names.of_values(typed_graph.model.graph), Names.of_nodes(typed_graph.model.graph)
    meters = {
        scope: _Meter(scope, names, node_names, typed_graph.opsets.get("", 1)) for scope in typed_graph.scopes
    }
    for value in typed_graph.values:
        if value.is_float and not value.constant:
            meters[value.scope].probe(value, value in with_least)
    held: dict[Step, list[_Meter]] = {}
    with_ports = {step.holder for step in typed_graph.steps if step.op == PORT}
    for scope in typed_graph.scopes:
        if scope.holder and scope.holder in with_ports:
            held.setdefault(scope.holder, []).append(meters[scope])
    for holder, inner in reversed(held.items()):  # Inner bodies first.
        meters[holder.scope].collect(holder.node, inner)
    top = meters[typed_graph.scopes[0]]
    return top.hand_out(0, 0), top.range_probes


@dataclass
class _Meter:
    """Adds the range probes of one graph, and collects their readings."""

    scope: Scope
    names: Names
    node_names: Names
    opset: int
    range_probes: list[RangeProbe] = field(default_factory=list)
    vectors: list[str] = field(default_factory=list)
    constants: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output, name = self.names.fresh("gauge"), self.node_names.fresh("gauge")
        self.scope.graph.node.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def constant(self, content: Any, dtype: str = "float32") -> str:
        if (key := (repr(content), dtype)) not in self.constants:
            self.constants[key] = self.add(
                "Constant", value=numpy_helper.from_array(np.array(content, dtype))
            )
        return self.constants[key]

    def unread(self, count: int) -> str:
        return self.constant([-np.inf] * count)

    def probe(self, value: Value, with_least: bool) -> None:
        sizes = finite = self.add("Abs", value.name)
        if self.opset >= 9:
            zero, infinity = self.constant(0), self.constant(np.inf)
            finite = self.add("Where", self.add("Less", sizes, infinity), sizes, zero)
            if with_least:
                above_zero = self.add("Where", self.add("Less", zero, sizes), sizes, infinity)
                self._read((value, LEAST), self.add("Neg", above_zero))
        self._read((value, PEAK), finite)

    def _read(self, probe: RangeProbe, numbers: str) -> None:
        self.range_probes.append(probe)
        largest = self.add("ReduceMax", numbers, keepdims=0)
        self.vectors.append(self.add("Reshape", largest, self.constant([1], "int64")))

    def hand_out(self, before: int, after: int) -> str:
        """Make the readings an output of the graph, padded with `before` and `after` empty readings."""
        vector = self.add("Concat", self.unread(before), *self.vectors, self.unread(after), axis=0)
        count = before + len(self.range_probes) + after
        self.scope.graph.output.append(helper.make_tensor_value_info(vector, FLOAT, [count]))
        return vector

    def collect(self, node: NodeProto, inner: list["_Meter"]) -> None:
        """Take over the readings of the bodies of `node`: of the branch taken, or over all trips."""
        range_probes = [probe for meter in inner for probe in meter.range_probes]
        if not range_probes:
            return
        before = 0
        for meter in inner:
            meter.hand_out(before, len(range_probes) - before - len(meter.range_probes))
            before += len(meter.range_probes)
        vector = self.names.fresh("gauge")
        unnamed = len(inner[0].scope.graph.output) - (node.op_type == "Loop") - len(node.output) - 1
        node.output.extend([*(self.names.fresh("unread") for _ in range(unnamed)), vector])
        if node.op_type != "If":
            for attribute in node.attribute:
                if attribute.name in ("scan_output_axes", "scan_output_directions"):
                    attribute.ints.append(0)
            trips = self.add("Reshape", vector, self.constant([-1], "int64"))
            trips = self.add("Concat", trips, self.unread(len(range_probes)), axis=0)  # There may be none.
            table = self.add("Reshape", trips, self.constant([-1, len(range_probes)], "int64"))
            if self.opset >= 18:
                vector = self.add("ReduceMax", table, self.constant([0], "int64"), keepdims=0)
            else:
                vector = self.add("ReduceMax", table, axes=[0], keepdims=0)
        self.range_probes += range_probes
        self.vectors.append(vector)
