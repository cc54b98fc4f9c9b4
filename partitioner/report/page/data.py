"""Packs the data that the report's script shows on a click or a search."""

from collections.abc import Hashable, Iterable
from typing import Any

from affinity import Verdict

from ...plumbing.text import count, duration, printable
from ..explain import all_outcomes, describe_outcome, further_rules, sentence, verdict_row, where_parts_run
from ..findings import Findings
from ..merging import Apart, apart, why_apart
from ..overview import Link, SubgraphSite, total_size
from ..rewrites import Rewrites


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
        "rules": [[positions[name] for name in group.nodes] for group in findings.overview.rewrites.ranked()],
    }


def _nodes(findings: Findings) -> dict[str, tuple[Any, ...]]:
    """Return each node's op, its origin, what decided its device, and each device's verdict."""
    plan, nodes, rewrites = findings.plan, dict[str, tuple[Any, ...]](), findings.overview.rewrites
    remarks = {name: f" {sentence(text)}" for part in plan.walk() for name, text in part.remarks.items()}
    for name, placement in findings.overview.placements.items():
        decision = placement.decision
        decided = (
            f"On {decision.device or 'no device'}, decided by {decision.cause}: {sentence(decision.reason)}"
        )
        verdicts = _rows(zip((device.name for device in plan.devices), placement.verdicts, strict=False))
        told = printable(decided + remarks.get(name, ""))
        nodes[name] = (placement.op, _origin(rewrites, name, placement.origin), told, *verdicts)
    for name in findings.overview.homes:
        nodes.setdefault(name, ("constant", "", "It is fed by constants alone, and copied to each reader."))
    for name, outcome in all_outcomes(plan).items():
        if rewrites.source(name) != name and not outcome.rule:
            continue  # The constants that a rule wrote would only crowd the search.
        said = [f"It {describe_outcome(outcome)}", *further_rules(rewrites, name)]
        said += [where_parts_run(findings.overview, rewrites.parts(name))] if outcome.rule else []
        origin, refusals = (outcome.rule.origin, outcome.rule.refusals) if outcome.rule else (name, ())
        told = printable(" ".join(said))
        nodes.setdefault(name, (outcome.op, _origin(rewrites, name, origin), told, *_rows(refusals)))
    return nodes


def _origin(rewrites: Rewrites, name: str, origin: str) -> str:
    """Return the node that a node came from, if any. For a part, that is the node which was rewritten."""
    return next((printable(other) for other in (rewrites.source(name), origin) if other != name), "")


def _rows(verdicts: Iterable[tuple[str, Verdict]]) -> list[tuple[str, ...]]:
    return [tuple(map(printable, verdict_row(device, verdict))) for device, verdict in verdicts]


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
