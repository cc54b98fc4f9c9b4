"""Lists what `adapt` changed in a model and what still blocks, as data and as text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from affinity import Cause

from ..core.model import ModelWithOpset
from ..core.plan import ControlStep, PlanData
from ..plumbing.table import table
from ..plumbing.text import count, listing, printable
from . import schema
from .fallbacks import Refused, moved_groups, refused_groups, remark_on
from .rewrites import Rewrites, accuracy

_CONTROL_FLOW = ("lowered", "resolved", "unrolled")


def adaptation(plan: PlanData, devices: Collection[str], notes: Sequence[str] = ()) -> schema.Adaptation:
    """Return the list for the model of a plan. `devices` are those that the user listed."""
    # Plain ONNX has no host to drive bodies, so they stay as they are and their own plans do not count.
    plan = replace(plan, steps=tuple(step for step in plan.steps if not isinstance(step, ControlStep)))
    rewrites, refused = Rewrites(plan), [group for group in refused_groups(plan) if group.device in devices]
    changed = [schema.Change(g.label, g.rule, g.bound, g.devices, g.nodes) for g in rewrites.ranked()]
    blocking = [
        schema.Blocking(
            group.label,
            group.device,
            group.cause.value,
            " ".join(group.reason.split()),
            remark_on(plan, group.nodes[0]),
            group.nodes,
        )
        for group in refused
    ]
    flow = {name: outcome.kind for name, outcome in plan.outcomes.items() if outcome.kind in _CONTROL_FLOW}
    notes = [*notes, *_on_open_shapes(plan, refused), *_on_placement(plan)]
    return schema.Adaptation(list(devices), changed, flow, _opset_change(plan), blocking, notes)


def _opset_change(plan: PlanData) -> tuple[int, int] | None:
    """Return the opset that the model had and the one that it has now, if they differ."""
    before, after = plan.problem.original, plan.model
    if (
        isinstance(before, ModelWithOpset)
        and isinstance(after, ModelWithOpset)
        and before.opset != after.opset
    ):
        return before.opset, after.opset
    return None


def _on_open_shapes(plan: PlanData, refused: Sequence[Refused]) -> list[str]:
    """Return a note if a device that refuses nodes needs static shapes, and an input has none."""
    targets = [plan.problem.target(group.device) for group in refused]
    strict = [each.name for each in targets if each.needs_static_shapes]
    unfixed = [name for name in plan.inputs if not plan.types[name].static]
    if not (strict and unfixed):
        return []
    return [f"{strict[0]} needs static shapes. Fix those of {listing(unfixed)} with shapes= or --shape."]


def _on_placement(plan: PlanData) -> list[str]:
    """Return a note if the plan relies on a placement that another runtime would not choose by itself."""
    causes = (Cause.ACCURACY, Cause.DEFECT, Cause.COMPILE_FAILURE)
    nodes = [name for group in refused_groups(plan) if group.cause in causes for name in group.nodes]
    nodes += [name for group in moved_groups(plan) if group.cause is Cause.PIN for name in group.nodes]
    if not nodes:
        return []
    shown = listing(list(dict.fromkeys(nodes)), 3)
    return [f"ONNX holds no placement, so your runtime may run {shown} on a device that this plan avoids."]


def describe(found: schema.Adaptation) -> str:
    """Return the list as the command prints it."""
    changed = [[f"{len(c.nodes):,}", c.op, f"{c.rule}, {accuracy(c.bound)}"] for c in found.changed]
    if found.opset:
        changed.append(["", "opset", "from {} to {}, exact".format(*found.opset)])
    for kind in _CONTROL_FLOW:
        if nodes := [name for name, own in found.control_flow.items() if own == kind]:
            changed.append([f"{len(nodes):,}", "control flow", f"{kind}: {listing(nodes, 3)}"])
    sections = [
        ["Changed:", *table(changed, right=[0], indent="  ")] if changed else ["No node was rewritten."]
    ]
    for device in found.devices:
        if groups := [group for group in found.blocking if group.device == device]:
            total = sum(len(group.nodes) for group in groups)
            lines = [f"Still blocking on {device}, {count(total, 'node')}:"]
            for group in groups:
                lines += [f"  {group.op}: {listing(group.nodes, 3)}", f"    {group.reason}"]
                lines += [f"    {group.remark}"] if group.remark else []
            sections.append(lines)
    if not found.blocking:
        sections.append([f"Nothing blocks on {found.devices[0]}."])
    sections += [[note] for note in found.notes]
    return "\n\n".join("\n".join(map(printable, section)) for section in sections)
