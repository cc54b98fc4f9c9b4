"""Works out which nodes of a plan compute in half precision, and which values cross a cut in it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from affinity import Cause, Verdict
from runtime.tensors import HALF_TYPES

from ..core.model import Model
from ..core.plan import PlanData
from ..model.formats import half_precision


@dataclass(frozen=True)
class HalfLayout:
    fp32_nodes: Mapping[str, Collection[str]]
    """For each half precision in use, the nodes, at any depth, that do not compute in it."""
    crossing: Mapping[str, str]
    """The element type of each value that is both written and read only in half precision."""


def half_layout(plan: PlanData) -> HalfLayout:
    """Return the layout that follows from a plan's placements, in linear time."""
    fp32_nodes, crossing = {}, dict[str, str]()
    for precision in sorted({device.precision for device in plan.devices if device.precision}):
        devices = {device.name for device in plan.devices if device.precision == precision}
        others = {
            name
            for name, placement in plan.placements.items()
            if not (placement.decision.device in devices and (verdict := plan.verdict(name)) and verdict.half)
        }
        settle = half_precision(plan.model.format).settle
        fp32_nodes[precision], values = settle(plan.model, precision, others, plan.problem.forced_fp32)
        crossing |= dict.fromkeys(values, HALF_TYPES[precision])
    return HalfLayout(fp32_nodes, crossing)


def runs_apart(model: Model, verdict: Verdict | None) -> bool:
    """Tell whether a node needs a float32 subgraph of its own, since submodels have one precision."""
    return not model.mixes_precisions and verdict is not None and verdict.cause is Cause.ACCURACY
