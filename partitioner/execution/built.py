"""A program, with the plan that it runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from runtime.executor import Around, Program, StepFailure
from runtime.lane import Call
from runtime.messages import plain_words
from runtime.stream import Item, Result, ordered_map

from ..errors import RunError
from ..plan import ControlStep, Plan
from ..text import count


class Abandoned(BaseException):
    """Ends a run between two steps, since nobody waits for it."""


class Built:
    def __init__(self, plan: Plan, program: Program) -> None:
        self.plan, self.program = plan, program
        self.keep_alive: Any = None
        """What must last as long as the program, such as a temporary folder of weights."""
        self.turns = {step.device: threading.Lock() for step in program.schedule.steps}

    def run(self, values: Sequence[Any], around: Around | None = None) -> list[Any]:
        """All of the graph's outputs from all of its inputs, variables included, with no checks."""
        try:
            return self.program.run(values, around)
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
        self, call: Callable[[Item, Around], Result], items: Iterable[Item], in_flight: int
    ) -> Iterator[Result]:
        """`call(item, around)` for each item. Each device works on one at a time, as its budget assumes.

        A device has a thread of its own, which goes from item to item without sleeping. Were items to take
        turns on their own threads, the system would often wake one on a core that is busy.
        """
        steps = self.program.schedule.steps
        workers = {device: ThreadPoolExecutor(1, "partitioner-stage") for device in self.turns}

        def in_turn(stopped: threading.Event, step: Call) -> None:
            with self.turns[steps[step.step].device]:
                if stopped.is_set():
                    raise Abandoned
                step.run()

        def around(stopped: threading.Event, step: Call) -> None:
            if step.kind == "subgraph":
                workers[steps[step.step].device].submit(in_turn, stopped, step).result()
            else:
                step.run()

        try:
            yield from ordered_map(
                lambda item, stopped: call(item, partial(around, stopped)), items, in_flight
            )
        finally:
            for worker in workers.values():
                worker.shutdown()
