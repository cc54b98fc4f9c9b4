"""The submodels of a plan, as their devices get them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from affinity.units import units_of
from runtime import Port, Submodel, Tuning

from ..plan import Plan, Subgraph

if TYPE_CHECKING:
    from ..precision.layout import Layout

HALF_TYPES = {"fp16": "float16", "bf16": "bfloat16"}


class Cutter:
    """Cuts the steps of one plan, bodies aside, or any other set of its nodes. Safe from several threads."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.problem = plan, plan.problem
        self.source, self.graph = plan.problem.source, plan.problem.source.graph
        self._lock = threading.Lock()

    @cached_property
    def _layout(self) -> Layout:
        from ..precision.layout import half_layout

        ids = self.graph.node_ids
        return half_layout(self.problem, {ids[n]: p.decision.device for n, p in self.plan.placements.items()})

    def nodes(self, subgraph: Subgraph) -> list[int]:
        """Its placed nodes, in order."""
        graph = self.graph
        return [node for name in subgraph.nodes if not graph.copied[node := graph.node_ids[name]]]

    def units(self, subgraph: Subgraph) -> list[list[int]]:
        """Its must-groups and its other nodes, in an order in which any stretch can be cut out."""
        members = set(self.nodes(subgraph))
        if not self.problem.must_groups:
            return [[node] for node in sorted(members)]
        return [unit for unit in self._units if unit[0] in members]

    @cached_property
    def _units(self) -> list[list[int]]:
        return units_of(self.graph, self.problem.must_groups).members

    def ports(self, names: Sequence[str]) -> tuple[Port, ...]:
        """Values as they cross between the plan's steps."""
        return tuple(Port(name, (t := self.plan.types[name]).dtype, t.shape, t.kind) for name in names)

    def submodel(self, subgraph: Subgraph) -> Submodel:
        inputs, outputs = (
            [self.graph.value_ids[name] for name in side] for side in (subgraph.inputs, subgraph.outputs)
        )
        return self._cut(subgraph.device, self.nodes(subgraph), inputs, outputs, crossing=True)

    def part(self, device: str, nodes: Sequence[int]) -> Submodel:
        """`nodes` on their own, with ports of the model's types. They give what is needed outside them."""
        inputs, outputs = self.graph.boundary(nodes)
        return self._cut(device, nodes, inputs, outputs, crossing=False)

    def _cut(
        self, device: str, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int], crossing: bool
    ) -> Submodel:
        with self._lock:
            submodel = self.source.cut(nodes, inputs, outputs)
            if precision := self.problem.target(device).precision:
                return self._layout.convert(submodel, precision, crossing)
            return submodel

    def tuning(self, subgraph: Subgraph) -> Tuning:
        precision = self.problem.target(subgraph.device).precision
        if precision and self.problem.runs_apart(subgraph.device, self.nodes(subgraph)[0]):
            precision = None
        return Tuning(
            chained=len(self.plan.steps) > 1,
            overlapped=self.plan.objective == "throughput",
            half=HALF_TYPES.get(precision or ""),
        )

    def identity(self, subgraph: Subgraph) -> tuple[object, ...]:
        """Equal for subgraphs of one model that give the same submodel."""
        graph, nodes = self.graph, self.nodes(subgraph)
        ports = [
            (graph.value_ids[p.name], p.dtype) for p in self.ports([*subgraph.inputs, *subgraph.outputs])
        ]
        if self.source.format != "onnx":  # OpenVINO numbers nameless nodes anew in each process.
            return subgraph.device, tuple(nodes), tuple(ports), self.tuning(subgraph).half
        kept: list[str] = []
        if precision := self.problem.target(subgraph.device).precision:
            inner = (name for node in nodes for name, _ in graph.nested.get(node, ()))
            kept = [name for name in (*subgraph.nodes, *inner) if name in self._layout.kept[precision]]
        return subgraph.device, subgraph.nodes, tuple(ports), tuple(kept)
