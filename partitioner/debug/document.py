"""A plan and what was found about it, as the JSON of docs/formats.md."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from ..plan import ControlStep
from .explain import all_fates
from .findings import Findings
from .merging import apart
from .summary import shares

FORMAT = "hetero-partitioner dump"
VERSION = 1


def plain(value: Any) -> Any:
    """JSON data. A number that JSON lacks becomes the text `inf` or `nan`."""
    if is_dataclass(value):
        value = {key: getattr(value, key) for key in value.__dataclass_fields__}
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def document(findings: Findings) -> dict[str, Any]:
    plan, flow, failure = findings.plan, findings.flow, findings.failure
    parted, parts = apart(flow), list(plan.walk())
    names = [device.name for device in plan.devices]
    report = findings.verification
    return plain(
        {
            "format": FORMAT,
            "version": VERSION,
            "failure": failure and {"error": type(failure).__name__, "message": str(failure)},
            "strategy": plan.strategy,
            "objective": plan.objective,
            "lower_bound": plan.lower_bound,
            "inputs": plan.inputs,
            "outputs": plan.outputs,
            "devices": [
                {
                    **plain(share.device),
                    "nodes": share.nodes,
                    "subgraphs": share.subgraphs,
                    "bytes_in": sum(known.nbytes for known in share.received),
                    "bytes_out": sum(known.nbytes for known in share.sent),
                }
                for share in shares(plan, flow)
            ],
            "missing": plan.missing,
            "subgraphs": [
                {
                    **plain(site.subgraph),
                    "inside": site.inside,
                    "apart": parted.get(site.index),
                    "file": findings.files.get(site.index),
                    "seconds": findings.seconds.get(site.index),
                }
                for site in flow.sites
            ],
            "driven": [step.node for part in parts for step in part.steps if isinstance(step, ControlStep)],
            "transfers": [
                {"value": link.value, "from": link.writer, "to": link.reader, "bytes": link.type.nbytes}
                for link in flow.transfers
            ],
            "types": {name: known for part in parts for name, known in part.types.items()},
            "nodes": {
                name: {
                    "op": p.op,
                    "origin": p.origin,
                    **plain(p.decision),
                    "verdicts": dict(zip(names, p.verdicts, strict=True)),
                }
                for name, p in flow.placements.items()
            },
            "fates": all_fates(plan),
            "control_flow": {name: remark for part in parts for name, remark in part.remarks.items()},
            "rings": [ring for part in parts for ring in part.rings],
            "notes": list({note: None for part in parts for note in part.notes}),
            "measured": plan.measured,
            "blockers": findings.blockers,
            "fixes": findings.fixes,
            "verification": report and {"ok": report.ok, "max_error": report.max_error, **plain(report)},
        }
    )
