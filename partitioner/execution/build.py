"""Compiling the steps of a plan into one program, and planning again around whatever fails."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast
from weakref import WeakValueDictionary

from runtime import Backend, Executable, Refusal
from runtime.executor import Program
from runtime.schedule import Schedule, Step

from .. import progress
from ..devices import Target
from ..plan import ControlStep, Plan, Subgraph
from ..planning.cutting import Cutter
from ..planning.problem import HOST, Problem
from ..planning.solve import solve
from .built import Built
from .guards import Guards

_SIDE_BY_SIDE_UP_TO = 2**29
"""Bytes of weights. A runtime holds a subgraph's weights twice while it compiles them."""


class Builder:
    """Compiles plans of one model. A subgraph that a live program already holds is not compiled again."""

    def __init__(self, backend_of: Callable[[Target], Backend] = lambda target: target.backend) -> None:
        self.backend_of = backend_of
        self._compiled: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()

    def build(self, plan: Plan, nested: bool = False, replan: Callable[[Problem], Plan] = solve) -> Built:
        """The one loop back to planning. Each round takes a node or some memory from a device, so it ends."""
        while True:
            cutter, problem = Cutter(plan), plan.problem
            subgraphs = [step for step in plan.steps if isinstance(step, Subgraph)]
            compiled = dict(zip(subgraphs, self._compile_all(cutter, subgraphs, nested), strict=True))
            failed = {step: found for step, found in compiled.items() if isinstance(found, Refusal)}
            if not failed:
                return self._assemble(cutter, cast(dict[Subgraph, Executable], compiled))
            from ..planning.setbacks import after_failure

            full = [step for step, refusal in failed.items() if refusal.out_of_memory]
            if full:
                compiled.clear()  # What did compile takes up the room that the next round needs.
            for step in full[:1] or failed:
                problem = after_failure(
                    problem, cutter, step, failed[step], self.backend_of(problem.target(step.device))
                )
            plan = replan(problem)

    def _compile_all(
        self, cutter: Cutter, subgraphs: list[Subgraph], nested: bool
    ) -> list[Executable | Refusal]:
        """CPUs compile side by side. An accelerator's driver gets one subgraph at a time."""
        graph, problem = cutter.graph, cutter.problem
        backends = {
            name: self.backend_of(problem.target(name)) for name in {s.device: None for s in subgraphs}
        }
        workers = min(8, os.cpu_count() or 1) if graph.constant_bytes <= _SIDE_BY_SIDE_UP_TO else 1
        with ThreadPoolExecutor(workers) as shared, ThreadPoolExecutor(1) as single:
            pending = [
                (
                    shared if workers == 1 or problem.target(step.device).traits.kind == "CPU" else single
                ).submit(self._compile, cutter, step, backends[step.device], nested)
                for step in subgraphs
            ]
            try:
                found = []
                for done, future in enumerate(pending):
                    progress.report("Compiling subgraphs", done, len(pending))
                    found.append(future.result())
                return found
            finally:
                for future in pending:
                    future.cancel()

    def _compile(
        self, cutter: Cutter, step: Subgraph, backend: Backend, nested: bool
    ) -> Executable | Refusal:
        tuning, cache = cutter.tuning(step), cutter.problem.cache
        tuning = replace(tuning, chained=tuning.chained or nested)
        key = (*cutter.identity(step), tuning.chained, tuning.overlapped)
        if (executable := self._compiled.get(key)) is None:
            try:
                if cache:
                    executable = cache.compiled(key, backend, cutter, step, tuning)
                else:
                    executable = backend.compile(cutter.submodel(step), tuning)
            except Refusal as refusal:
                return refusal.with_traceback(None)
            self._compiled[key] = executable
        return executable

    def _assemble(self, cutter: Cutter, compiled: dict[Subgraph, Executable]) -> Built:
        plan, source, graph = cutter.plan, cutter.source, cutter.graph
        slots = {name: slot for slot, name in enumerate(plan.types)}
        guards = Guards(cutter, self.backend_of)
        bodies = dict(plan.problem.bodies)
        steps = []
        for step in plan.steps:
            inputs, outputs = (tuple(slots[name] for name in side) for side in (step.inputs, step.outputs))
            if isinstance(step, ControlStep):
                from ..formats.onnx.drive import driver

                node = graph.node_ids[step.node]
                built = {name: self.build(body, nested=True) for name, body in step.bodies.items()}
                bodies[node] = {name: each.plan.problem for name, each in built.items()}
                programs = {
                    name: (each.plan.problem.source.graph, each.program) for name, each in built.items()
                }
                steps.append(
                    Step(driver(cast(Any, source), node, programs, step.outputs), HOST, inputs, outputs)
                )
            else:
                steps.append(Step(compiled[step], step.device, inputs, outputs, guards.of(step)))
        constants = {
            slots[graph.value_names[v]]: source.constant(v) for v in graph.outputs if graph.constant[v]
        }
        inputs, outputs = (tuple(slots[name] for name in side) for side in (plan.inputs, plan.outputs))
        program = Program(Schedule(cutter.ports(list(slots)), inputs, outputs, constants, steps))
        if bodies != plan.problem.bodies:  # Something fell back within a body. This plan's steps stay.
            plan = replace(solve(replace(plan.problem, bodies=bodies)), outputs=plan.outputs)
        return Built(plan, program)
