"""Packs the data that the report's script shows on a click or a search."""

from collections.abc import Hashable
from typing import Any

from ...plumbing.text import count, duration, printable
from ..explain import all_outcomes, describe_outcome, sentence, short_verdict
from ..findings import Findings
from ..merging import Apart, apart, why_apart
from ..overview import Link, SubgraphSite, total_size


def page_data(findings: Findings) -> dict[str, Any]:
    """Return the script's data. Ops and reasons repeat, so nodes refer to them by position in `shared`."""
    shared: dict[Hashable, int] = {}
    nodes = {
        name: [
            printable(name),
            shared.setdefault(printable(op), len(shared)),
            findings.overview.homes.get(name, []),
        ]
        + [shared.setdefault(text, len(shared)) for text in told]
        for name, (op, *told) in _nodes(findings).items()
    }
    positions = {name: position for position, name in enumerate(nodes)}
    parted = apart(findings.overview)
    touching: dict[int, list[Link]] = {}
    for link in findings.overview.links:
        touching.setdefault(link.writer, []).append(link)
        touching.setdefault(link.reader, []).append(link)
    return {
        "shared": list(shared),
        "nodes": list(nodes.values()),
        "subgraphs": [
            _subgraph(findings, site, parted.get(site.index), touching.get(site.index, []))
            for site in findings.overview.sites
        ],
        "blockers": [[positions[name] for name in blocker.nodes] for blocker in findings.blockers or ()],
    }


def _nodes(findings: Findings) -> dict[str, tuple[Any, ...]]:
    """Return each node's op, its origin, what decided its device, and each device's verdict."""
    plan, nodes = findings.plan, dict[str, tuple[Any, ...]]()
    for name, placement in findings.overview.placements.items():
        decision = placement.decision
        decided = (
            f"On {decision.device or 'no device'}, decided by {decision.cause}: {sentence(decision.reason)}"
        )
        verdicts = [
            (printable(device.name), short_verdict(verdict), printable(" ".join(verdict.reason.split())))
            for device, verdict in zip(plan.devices, placement.verdicts, strict=False)
        ]
        origin = "" if placement.origin == name else printable(placement.origin)
        nodes[name] = (placement.op, origin, printable(decided), *verdicts)
    for name in findings.overview.homes:
        nodes.setdefault(name, ("constant", "", "It is fed by constants alone, and copied to each reader."))
    for name, outcome in all_outcomes(plan).items():
        nodes.setdefault(name, (outcome.op, "", printable(f"It {describe_outcome(outcome)}")))
    return nodes


def _subgraph(
    findings: Findings, site: SubgraphSite, parted: Apart | None, links: list[Link]
) -> dict[str, Any]:
    subgraph, index = site.subgraph, site.index
    reason, *path = why_apart(findings.overview, index, parted)
    facts = [f"Inside the {body} of {node!r}." for node, body in site.inside]
    if index in findings.seconds:
        facts.append(f"It took {duration(findings.seconds[index])}.")
    if findings.verification and (errors := findings.verification.subgraphs.get(index)):
        facts.append(f"Its own error is {errors.own:.2g}, and {errors.total:.2g} with what it inherits.")
    if index in findings.files:
        facts.append(f"Its model is {findings.files[index]}.")
    ends: dict[str, list[int]] = {}
    for link in links:
        ends.setdefault(link.value, []).append(link.writer if link.reader == index else link.reader)

    def boundary(values: tuple[str, ...]) -> list[Any]:
        types = site.plan.types
        return [
            [printable(v), printable(str(types[v])), total_size([types[v]]), ends.get(v, [])] for v in values
        ]

    return {
        "device": printable(subgraph.device),
        "title": printable(f"Subgraph {index} on {subgraph.device}: {count(len(site.placed), 'node')}"),
        "facts": [printable(fact) for fact in (*facts, reason)],
        "path": "\n".join(printable(hop.strip()) for hop in path),
        "reads": boundary(subgraph.inputs),
        "writes": boundary(subgraph.outputs),
    }
