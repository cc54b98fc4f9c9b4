"""The times of a run's subgraphs and transfers, in the Chrome trace format."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from runtime.lane import Call

from ..execution.built import Built
from ..plan import ControlStep


class Span(NamedTuple):
    """`step` is the one that ran, or for a transfer the one that it leads to. Past the last is the caller."""

    step: int
    transfer: bool
    start: float
    end: float


def timed_run(built: Built, sample: Mapping[str, Any]) -> tuple[list[Any], list[Span]]:
    """All the time between two steps counts as transfer: copies, fetches from a device and the executor."""
    steps: list[Span] = []

    def around(call: Call) -> None:
        start = time.perf_counter()
        call.run()
        if call.kind == "subgraph":
            steps.append(Span(call.step, False, start, time.perf_counter()))

    values, last = [sample[name] for name in built.plan.inputs], time.perf_counter()
    results, spans = built.run(values, around), []
    for span in steps:
        spans += [Span(span.step, True, last, span.start), span]
        last = span.end
    return results, [*spans, Span(len(steps), True, last, time.perf_counter())]


def subgraph_seconds(built: Built, sample: Mapping[str, Any]) -> dict[int, float]:
    """By index in `plan.subgraphs`, after one run to warm up. Those within bodies are not timed apart."""
    timed_run(built, sample)
    index = {step: at for at, step in enumerate(built.plan.subgraphs)}
    spans = [(built.plan.steps[s.step], s) for s in timed_run(built, sample)[1] if not s.transfer]
    return {index[step]: span.end - span.start for step, span in spans if not isinstance(step, ControlStep)}


def chrome_trace(built: Built, spans: list[Span]) -> dict[str, Any]:
    """One track for each device, and one for transfers."""
    plan = built.plan
    tracks = list(dict.fromkeys(["transfers", *(step.device for step in built.program.schedule.steps)]))
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": name}}
        for tid, name in enumerate(tracks)
    ]
    for span in spans:
        step = plan.steps[span.step] if span.step < len(plan.steps) else None
        values = step.inputs if step else plan.outputs
        if step is None:
            name = "the caller"
        else:
            name = (
                f"{step.op} {step.node}"
                if isinstance(step, ControlStep)
                else f"subgraph {plan.subgraphs.index(step)}"
            )
        events.append(
            {
                "ph": "X",
                "cat": "transfer" if span.transfer else "subgraph",
                "name": f"to {name}" if span.transfer else name,
                "pid": 1,
                "tid": 0 if span.transfer else tracks.index(built.program.schedule.steps[span.step].device),
                "ts": (span.start - spans[0].start) * 1e6,
                "dur": (span.end - span.start) * 1e6,
                "args": {"values": list(values), "bytes": sum(plan.types[value].nbytes for value in values)},
            }
        )
    return {"traceEvents": events, "displayTimeUnit": "ms"}
