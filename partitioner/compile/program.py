"""Joins a program with the plan that it runs, so that errors can name subgraphs and devices."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from runtime.executor.context import Call
from runtime.executor.program import Program, StepFailure, StepHook
from runtime.executor.stream import Item, Result, ordered_map
from runtime.messages import plain_words

from ..core.errors import RunError
from ..core.plan import ControlStep, PlanData
from ..plumbing.text import count


class Abandoned(BaseException):
    """Raised between two steps to end a run that nobody waits for any more."""


class CompiledProgram:
    def __init__(self, plan: PlanData, program: Program) -> None:
        self.plan, self.program = plan, program
        self.device_locks = {step.device: threading.Lock() for step in program.schedule.steps}

    def run(self, values: Sequence[Any], hook: StepHook | None = None) -> list[Any]:
        """Run on all the graph's inputs, unchecked, and return all its outputs. Both include variables."""
        try:
            return self.program.run(values, hook)
        except StepFailure as failure:
            step = self.plan.steps[failure.index]
            if isinstance(step, ControlStep):
                what = f"Node {step.node!r} ({step.op})"
            else:
                number, nodes = self.plan.subgraphs.index(step), count(len(step.nodes), "node")
                what = f"Subgraph {number} on {step.device} ({nodes}, from {step.nodes[0]!r})"
            raise RunError(
                f"{what} failed: {plain_words(failure).rstrip('.')}. "
                "Check the inputs, or pin its nodes to another device."
            ) from failure.__cause__

    def map(
        self, call: Callable[[Item, StepHook], Result], items: Iterable[Item], in_flight: int
    ) -> Iterator[Result]:
        """Yield `call(item, hook)` for each item, in order.

        Each device works on one item at a time, as its budget assumes. It has a thread of its own, which goes
        from item to item without sleeping. If the items took turns on their own threads, the system would
        often wake one on a core that is busy.
        """
        steps = self.program.schedule.steps
        workers = {device: ThreadPoolExecutor(1, "partitioner-stage") for device in self.device_locks}

        def in_turn(stopped: threading.Event, step: Call) -> None:
            with self.device_locks[steps[step.step].device]:
                if stopped.is_set():
                    raise Abandoned
                step.run()

        def hook(stopped: threading.Event, step: Call) -> None:
            if step.kind == "subgraph":
                workers[steps[step.step].device].submit(in_turn, stopped, step).result()
            else:
                step.run()

        try:
            yield from ordered_map(lambda item, stopped: call(item, partial(hook, stopped)), items, in_flight)
        finally:
            for worker in workers.values():
                worker.shutdown()
