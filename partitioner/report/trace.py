"""Times a run's subgraphs and hand-overs, and turns those times into a Chrome trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.plan import ControlStep, PlanData
from ..core.problem import HOST
from ..session import Session, Span


def subgraph_seconds(session: Session, sample: Mapping[str, Any]) -> dict[int, float]:
    """Return each subgraph's time by its index, after one warm-up run. Those inside bodies are left out."""
    session.profile_sample(sample)
    index = {step: at for at, step in enumerate(session.plan.subgraphs)}
    spans = [(session.plan.steps[s.step], s) for s in session.profile_sample(sample)[1] if not s.transfer]
    return {index[step]: span.end - span.start for step, span in spans if not isinstance(step, ControlStep)}


def chrome_trace(plan: PlanData, spans: list[Span]) -> dict[str, Any]:
    """Return the spans as a Chrome trace, with one track for each device and one for hand-overs."""
    devices = [HOST if isinstance(step, ControlStep) else step.device for step in plan.steps]
    tracks = list(dict.fromkeys(["transfers", *devices]))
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
                "tid": 0 if span.transfer else tracks.index(devices[span.step]),
                "ts": (span.start - spans[0].start) * 1e6,
                "dur": (span.end - span.start) * 1e6,
                "args": {"values": list(values), "bytes": sum(plan.types[value].nbytes for value in values)},
            }
        )
    return {"traceEvents": events, "displayTimeUnit": "ms"}
