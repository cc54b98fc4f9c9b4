"""Compiles the steps of a plan into one program, or returns what failed."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from runtime import CompileOptions, Executable, Refusal, Submodel
from runtime.contract import Exportable
from runtime.executor.program import Program
from runtime.executor.schedule import Schedule, Step

from ..core.plan import ControlStep, PlanData, Subgraph
from ..core.problem import HOST
from ..devices import Backends
from ..model.formats import control_driver
from ..plumbing import progress
from .extractor import SubmodelExtractor
from .failures import BodyPath, CompileFailure, failing_nodes
from .guards import Guards
from .program import CompiledProgram

if TYPE_CHECKING:
    from ..cache import Cache

_SIDE_BY_SIDE_UP_TO = 2**29
"""Above so many bytes of weights, subgraphs compile one by one: a runtime holds their weights twice then."""

Key = tuple[object, ...]
"""Identifies a compiled subgraph: its device comes first, then its options and its content."""


@dataclass(frozen=True, eq=False)
class _Job:
    """One subgraph to compile."""

    extractor: SubmodelExtractor
    step: Subgraph
    inside: BodyPath

    @property
    def options(self) -> CompileOptions:
        options = self.extractor.options(self.step)
        return replace(options, chained=options.chained or bool(self.inside))

    @cached_property
    def key(self) -> Key:
        return self.step.device, astuple(self.options), self.extractor.content(self.step)


class Compiler:
    """Compiles any number of plans.

    With `reuse`, and after any failure, a subgraph is not compiled again if an equal one is still in use.
    Comparing subgraphs takes a hash of their weights, so a one-off compile goes without `reuse`.
    """

    def __init__(
        self, backends: Backends, cache: Cache | None, reuse: bool, tried: Mapping[Key, Executable]
    ) -> None:
        self._backends, self._cache, self._reuse = backends, cache, reuse
        self.tried = dict(tried)
        """The subgraphs that the latest trial has compiled. They are used in place of compiling again."""
        self._in_use: WeakValueDictionary[Key, Any] = WeakValueDictionary()
        self._for_next_try: list[Executable] = []
        """The executables that did compile, kept alive while the driver solves again after a failure."""

    def compile(self, plan: PlanData) -> CompiledProgram | list[CompileFailure]:
        """Return the plan's program, or the failures of its subgraphs at any depth."""
        extractors = {id(part): SubmodelExtractor(part) for part in plan.walk()}
        jobs = _jobs(plan, extractors, ())
        results = dict(zip(jobs, self._compile_all(jobs, plan), strict=True))
        compiled = {job: result for job, result in results.items() if not isinstance(result, Refusal)}
        refused = {job: result for job, result in results.items() if isinstance(result, Refusal)}
        self._for_next_try = []
        if not refused:
            return self._assemble(plan, extractors, {id(job.step): each for job, each in compiled.items()})
        for job, refusal in refused.items():
            if refusal.out_of_memory:  # Drop what did compile, since the next try needs the memory.
                return [self._failure(job, refusal)]
        for job, executable in () if self._reuse else compiled.items():
            self._remember(job.key, executable)
        self._reuse, self._for_next_try = True, list(compiled.values())
        return [self._failure(job, refusal) for job, refusal in refused.items()]

    def try_out(self, plan: PlanData, devices: Collection[str]) -> list[CompileFailure]:
        """Compile the plan's subgraphs on some devices, keep them in `tried`, and return the failures."""
        extractors = {id(part): SubmodelExtractor(part) for part in plan.walk()}
        jobs = [job for job in _jobs(plan, extractors, ()) if job.step.device in devices]
        results = list(zip(jobs, self._compile_all(jobs, plan), strict=True))
        self.tried = {job.key: result for job, result in results if not isinstance(result, Refusal)}
        return [self._failure(job, result) for job, result in results if isinstance(result, Refusal)]

    def _remember(self, key: Key, executable: Executable) -> None:
        with suppress(TypeError):  # One with `__slots__` takes no weak reference, and is compiled again.
            self._in_use[key] = executable

    def _failure(self, job: _Job, refusal: Refusal) -> CompileFailure:
        if refusal.out_of_memory:
            return CompileFailure(job.inside, job.step.device, refusal, ())
        backend = self._backends.of(job.extractor.target(job.step.device))
        return CompileFailure(
            job.inside, job.step.device, refusal, failing_nodes(job.extractor, job.step, refusal, backend)
        )

    def _compile_all(self, jobs: list[_Job], plan: PlanData) -> list[Executable | Refusal]:
        """Compile all jobs: those for CPUs in parallel, and those for accelerators one at a time."""
        targets = [plan.problem.target(job.step.device) for job in jobs]
        for target in dict.fromkeys(targets):
            self._backends.of(target)  # Report a missing device before any work is done.
        weights = plan.graph.constant_bytes + sum(plan.graph.nested_bytes.values())
        workers = min(8, os.cpu_count() or 1) if weights <= _SIDE_BY_SIDE_UP_TO else 1
        with ThreadPoolExecutor(workers) as shared, ThreadPoolExecutor(1) as single:
            pending = [
                (shared if workers == 1 or target.capabilities.kind == "CPU" else single).submit(
                    self._compile, job
                )
                for job, target in zip(jobs, targets, strict=True)
            ]
            try:
                found = []
                for done, future in enumerate(pending):
                    progress.report(f"Compiling for {jobs[done].step.device}", done, len(pending))
                    found.append(future.result())
                return found
            finally:
                for future in pending:
                    future.cancel()

    def _compile(self, job: _Job) -> Executable | Refusal:
        if any(key[0] == job.step.device for key in self.tried) and job.key in self.tried:
            return self.tried[job.key]
        key = job.key if self._reuse or self._cache else None
        if key is None or (executable := self._in_use.get(key)) is None:
            try:
                executable = self._restore_or_compile(job, key)
            except Refusal as refusal:
                return refusal.with_traceback(None)
            if key:
                self._remember(key, executable)
        return executable

    def _restore_or_compile(self, job: _Job, key: Any) -> Executable:
        extractor, step, cache = job.extractor, job.step, self._cache
        backend = self._backends.of(target := extractor.target(step.device))
        if not cache:
            return backend.compile(extractor.submodel(step), job.options)
        if blob := cache.read(name := cache.entry("blob", target, key)):
            ports = Submodel(
                extractor.model.format, None, extractor.ports(step.inputs), extractor.ports(step.outputs)
            )
            try:
                return backend.restore(blob, ports, job.options)
            except Refusal as refusal:
                cache.warn(
                    f"holds a blob that {step.device} cannot load ({refusal}), so it is compiled again"
                )
        cache.compiled_any = True
        executable = backend.compile(extractor.submodel(step), replace(job.options, export=True))
        if isinstance(executable, Exportable) and (blob := executable.export()):
            cache.write(name, blob)
        return executable

    def _assemble(
        self, plan: PlanData, extractors: Mapping[int, SubmodelExtractor], compiled: Mapping[int, Executable]
    ) -> CompiledProgram:
        extractor, graph = extractors[id(plan)], plan.graph
        slots = {name: slot for slot, name in enumerate(plan.types)}
        guards, steps = Guards(extractor, self._backends), []
        for step in plan.steps:
            inputs, outputs = (tuple(slots[name] for name in side) for side in (step.inputs, step.outputs))
            if isinstance(step, ControlStep):
                bodies = {
                    name: (body.graph, self._assemble(body, extractors, compiled).program)
                    for name, body in step.bodies.items()
                }
                driver = control_driver(plan.model, graph.node_ids[step.node], bodies, step.outputs)
                steps.append(Step(driver, HOST, inputs, outputs))
            else:
                steps.append(Step(compiled[id(step)], step.device, inputs, outputs, guards.of(step)))
        constants = {
            slots[graph.value_names[v]]: plan.model.constant(v) for v in graph.outputs if graph.constant[v]
        }
        inputs, outputs = (tuple(slots[name] for name in side) for side in (plan.inputs, plan.outputs))
        return CompiledProgram(
            plan, Program(Schedule(extractor.ports(list(slots)), inputs, outputs, constants, steps))
        )


def _jobs(plan: PlanData, extractors: Mapping[int, SubmodelExtractor], inside: BodyPath) -> list[_Job]:
    jobs = []
    for step in plan.steps:
        if isinstance(step, Subgraph):
            jobs.append(_Job(extractors[id(plan)], step, inside))
        else:
            for name, body in step.bodies.items():
                jobs += _jobs(body, extractors, (*inside, (step.node, name)))
    return jobs
