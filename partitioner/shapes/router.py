"""Sends each call to the phases that were compiled for its shapes."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from runtime.executor.context import Call
from runtime.executor.program import StepHook
from runtime.tensors import owned

from ..compile.program import CompiledProgram
from ..core.errors import (
    AccuracyError,
    InputError,
    MemoryBudgetError,
    OptionError,
    PartitionerError,
    PinError,
    warn,
)
from ..core.plan import PlanData
from ..core.shapes import ByShape, Padding, shapes_kept
from ..driver import Driver
from ..model.generated_inputs import generate_inputs
from ..model.padder import NoBucket, Padder, input_shapes
from ..model.signature import checked_samples
from ..plumbing.text import listing
from .background import Background
from .shelf import Failed, Shelf
from .specializer import MOST_PHASES, Compile, Phase, Rest, Specializer

Watcher = Callable[[Phase, Sequence[Any]], None]
"""A function that sees each phase of a call with its inputs."""

_BROKEN_PROMISES = (AccuracyError, MemoryBudgetError, PinError)
"""The general plan cannot stand in after these, since it would break what the user asked for unseen."""


class _NotCompiled(Exception):
    """Raised if a call has to run on the general plan."""


class ShapeRouter:
    """Runs a plan by shape, from any thread. A call whose shapes are known takes no lock."""

    def __init__(self, plan: PlanData, driver: Driver, compile_plan: Compile) -> None:
        by_shape = plan.problem.by_shape or ByShape()
        self.plan, self._by_shape, self._wishes = plan, by_shape, plan.options.shapes
        self._compile_general = partial(compile_plan, plan, driver)
        model = plan.problem.original or plan.model
        self._padder = Padder(model, by_shape.padding) if by_shape.padding else None
        self._whole = Rest(model, plan.inputs, plan.outputs)
        self._specializer = Specializer(plan, driver, compile_plan, self._padder)
        self._shelves = [Shelf(self._wishes) for _ in range(MOST_PHASES)]
        self._calls, self._planning, self._compiling_general = (
            itertools.count(1),
            threading.Lock(),
            threading.Lock(),
        )
        self._general: CompiledProgram | None = None
        self._background = Background(shapes_kept(self._wishes)) if self._wishes.background else None
        self._warned_of_buckets = False
        self.latest: tuple[Phase, ...] = ()
        """The phases of the latest call. There are none before the first call, or if the general plan ran."""
        if self._background:
            self.general()

    def general(self) -> CompiledProgram:
        """Return the program of the general plan, which is compiled when it is first needed."""
        with self._compiling_general:
            if self._general is None:
                self._general = self._compile_general()
                self.plan = self._general.plan
            return self._general

    @property
    def compiled_general(self) -> CompiledProgram | None:
        return self._general

    def kept(self) -> list[Phase]:
        """Return the phases that are compiled now."""
        with self._planning:
            return [
                each
                for shelf in self._shelves
                for each in list(shelf.phases.values())
                if isinstance(each, Phase)
            ]

    def programs(self) -> list[CompiledProgram]:
        """Return the programs of the latest call, or else that of the general plan if it is compiled."""
        return [phase.program for phase in self.latest] or [each for each in [self._general] if each]

    def run(
        self, values: Sequence[Any], hook: StepHook | None = None, watch: Watcher | None = None
    ) -> list[Any]:
        """Run on all the graph's inputs, and return all its outputs."""
        call, phases = next(self._calls), list[Phase]()
        try:
            layout = self._padder and self._padder.layout(values)
            if layout and layout.inputs:
                results = layout.cut(self._run(self._whole, layout.padded(values), call, phases, hook, watch))
            else:
                results = self._run(self._whole, values, call, phases, hook, watch)
        except NoBucket as reason:
            self._without_a_bucket(reason)
        except _NotCompiled:
            pass
        else:
            self.latest = tuple(phases)
            return results
        results, self.latest = self.general().run(values, hook), ()
        return results

    def _run(
        self,
        rest: Rest,
        values: Sequence[Any],
        call: int,
        phases: list[Phase],
        hook: StepHook | None,
        watch: Watcher | None,
    ) -> list[Any]:
        """Run what is left of the model, and append its phases to `phases`."""
        before = phases[-1].key if phases else ()
        phase = self._shelves[rest.depth].phases.get((*before, rest.key(values)))
        if type(phase) is not Phase:
            phase = self._missing(rest, values, before, call)
        phase.used = call
        steps = sum(len(each.program.plan.steps) for each in phases) if hook else 0
        own_hook = partial(_numbered_on, hook, steps) if hook and steps else hook
        phases.append(phase)
        if rest.sizes:
            values = [value for at, value in enumerate(values) if at not in rest.sizes]
        if (later := phase.rest) is None:
            if watch:
                watch(phase, values)
            return phase.program.run(values, own_hook)
        graph = phase.model.graph
        known = dict(zip(graph.names_of(graph.inputs), values, strict=True))
        given = [known[name] for name in phase.inputs]
        if watch:
            watch(phase, given)
        made = dict(zip(phase.outputs, phase.program.run(given, own_hook), strict=True))
        known |= made
        results = self._run(later, [known[name] for name in later.inputs], call, phases, hook, watch)
        made.update(zip(later.outputs, results, strict=True))
        known |= made
        return [
            made.pop(name)
            if name in made
            else owned(known[name] if name in known else phase.model.constant(value))
            for value, name in zip(graph.outputs, graph.names_of(graph.outputs), strict=True)
        ]

    def _missing(self, rest: Rest, values: Sequence[Any], before: tuple[Hashable, ...], call: int) -> Phase:
        """Return a phase that is not on its shelf yet, or raise `_NotCompiled` or why it failed."""
        key = (*before, rest.key(values))
        found = self._shelves[rest.depth].phases.get(key)
        if found is None and self._background:
            self._background.add(key, lambda: partial(self._shelved, rest, owned(list(values)), before, call))
            raise _NotCompiled
        if isinstance(found := found or self._shelved(rest, values, before, call), Phase):
            return found
        error, found.used = found.error, call
        may_fall_back = not (self._by_shape.deferred or self.plan.options.strict)
        if (
            not may_fall_back
            or isinstance(error, _BROKEN_PROMISES)
            or not isinstance(error, PartitionerError)
        ):
            self._shelves[rest.depth].phases.pop(key, None)
            raise error
        if not found.reported:
            found.reported = True
            shapes = ", ".join(f"{rest.inputs[at]!r} {list(values[at].shape)}" for at in rest.opened[:3])
            cause = str(error).splitlines()[0].rstrip(".")
            warn(f"No plan could be compiled for {shapes}: {cause}. Such calls run on the general plan.")
        raise _NotCompiled

    def _shelved(
        self, rest: Rest, values: Sequence[Any], before: tuple[Hashable, ...], call: int
    ) -> Phase | Failed:
        """Compile a phase and put it on its shelf, unless another thread has done so meanwhile."""
        shelf, shapes = self._shelves[rest.depth], rest.key(values)
        with self._planning:
            if (found := shelf.phases.get((*before, shapes))) is None:
                shelf.make_room()
                try:
                    shelf.note_compile(rest, shapes, call)
                    found = self._specializer.phase(rest, values, before)
                except Exception as error:  # The call that needs the phase reports it.
                    found = Failed(error)
                found.used = call
                shelf.phases[*before, shapes] = found
            return found

    def _without_a_bucket(self, reason: NoBucket) -> None:
        if self._by_shape.deferred or self.plan.options.strict:
            closed = f"no {'device that the pins allow' if self.plan.options.pins else 'listed device'}"
            cause = f"{closed} takes open shapes" if self._by_shape.deferred else "the plan is strict"
            raise InputError(
                f"The inputs fit no bucket, and {cause}: {reason}. Change the inputs or the buckets."
            ) from None
        if not self._warned_of_buckets:
            self._warned_of_buckets = True
            devices = ", ".join(dict.fromkeys(each.device for each in self.general().plan.subgraphs))
            warn(f"The inputs fit no bucket: {reason}. Such calls run on the general plan, on {devices}.")

    def compile_ahead(self, padding: Padding) -> None:
        """Compile the first phase for each combination of buckets."""
        model, shelf = self._whole.model, self._shelves[0]
        symbols = [each.symbol for each in padding.dimensions]
        axes = ((name, axis, f) for name, own in padding.inputs.items() for axis, f in own.items())
        if free := {
            f: f"{name}:{axis}"
            for name, axis, f in reversed(list(axes))
            if f.isidentifier() and f not in symbols
        }:
            raise OptionError(
                f"The buckets cannot be compiled ahead, since {listing(sorted(free.values()))} is "
                "open too. Fix it with shapes=, or give it buckets."
            )
        combinations = list(itertools.product(*(each.sizes for each in padding.dimensions)))
        if len(combinations) > shapes_kept(self._wishes):
            raise OptionError(
                f"There are {len(combinations)} combinations of buckets. Raise max_shapes to that."
            )
        for sizes in combinations:
            shapes = input_shapes(model, padding.inputs, dict(zip(symbols, sizes, strict=True)))
            sample = checked_samples(model, [generate_inputs(model, shapes)])[0]
            with self._planning:
                phase = self._specializer.phase(
                    self._whole, [sample[name] for name in self._whole.inputs], (), real=False
                )
                shelf.phases[phase.key] = phase


def _numbered_on(hook: StepHook, steps: int, call: Call) -> Any:
    """Hand a call to the hook, with its step counted from the start of the first phase."""
    return hook(call._replace(step=call.step + steps))
