"""Turns a plan and the findings about it into the JSON that docs/formats.md describes."""

from __future__ import annotations

from typing import Any

import msgspec

from ..core.plan import ControlStep
from ..plumbing.plain import plain
from . import schema
from .explain import all_outcomes
from .findings import Findings
from .merging import apart
from .overview import Overview
from .summary import shares


def document(findings: Findings) -> dict[str, Any]:
    """Return the JSON data of the dump. Only what the schema names is written."""
    plan, overview, failure = findings.plan, findings.overview, findings.failure
    parted, parts = apart(overview), list(plan.walk())
    names = [device.name for device in plan.devices]
    content = {
        "format": schema.FORMAT,
        "version": schema.VERSION,
        "failure": failure and {"error": type(failure).__name__, "message": str(failure)},
        "strategy": plan.strategy,
        "objective": plan.objective,
        "lower_bound": plan.lower_bound,
        "inputs": plan.inputs,
        "outputs": plan.outputs,
        "devices": [
            {
                **vars(share.device),
                "nodes": share.nodes,
                "subgraphs": share.subgraphs,
                "bytes_in": sum(known.nbytes for known in share.received),
                "bytes_out": sum(known.nbytes for known in share.sent),
            }
            for share in shares(plan, overview)
        ],
        "missing": plan.missing,
        "subgraphs": [
            {
                **vars(site.subgraph),
                "inside": site.inside,
                "apart": parted.get(site.index),
                "file": findings.files.get(site.index),
                "seconds": findings.seconds.get(site.index),
            }
            for site in overview.sites
        ],
        "driven": [step.node for part in parts for step in part.steps if isinstance(step, ControlStep)],
        "transfers": [
            {"value": link.value, "from": link.writer, "to": link.reader, "bytes": link.type.nbytes}
            for link in overview.transfers
        ],
        "types": {name: known for part in parts for name, known in part.types.items()},
        "nodes": {
            name: {
                "op": p.op,
                "origin": p.origin,
                "device": p.decision.device,
                "cause": p.decision.cause,
                "reason": p.decision.reason,
                "verdicts": dict(zip(names, p.verdicts, strict=True)),
            }
            for name, p in overview.placements.items()
        },
        "fates": all_outcomes(plan),
        "rewritten": {name: _rewritten(overview, name) for name in overview.rewrites.sources},
        "control_flow": {name: remark for part in parts for name, remark in part.remarks.items()},
        "rings": [ring for part in parts for ring in part.rings],
        "notes": list({note: None for part in parts for note in part.notes}),
        "measured": plan.measured,
        "blockers": findings.blockers,
        "fixes": findings.fixes,
        "verification": findings.verification,
    }
    return plain(msgspec.to_builtins(msgspec.convert(content, schema.Dump, from_attributes=True)))


def _rewritten(overview: Overview, name: str) -> dict[str, Any]:
    """Return every rule of the chain that began at a node, and the nodes that run in its place."""
    rules, ops, parts = overview.rewrites.rules, overview.rewrites.ops, overview.rewrites.parts(name)
    chain = {each: rules[each] for each in (name, *parts) if each in rules}
    return {
        "op": ops[name],
        "origin": rules[name].origin,
        "rules": [
            {"node": node, "op": ops[node], "rule": r.name, "bound": r.bound, "refusals": dict(r.refusals)}
            for node, r in chain.items()
        ],
        "parts": [part for part in parts if part in overview.placements],
    }
