"""A program, with the plan that it runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from runtime.executor import Around, Program, StepFailure
from runtime.lane import Call
from runtime.messages import plain_words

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

    def in_turn(self, stopped: threading.Event) -> Around:
        """Each device works on one item at a time, as its memory budget assumes."""
        steps = self.program.schedule.steps

        def around(call: Call) -> None:
            with self.turns[steps[call.step].device]:
                if stopped.is_set():
                    raise Abandoned
                call.run()

        return around
