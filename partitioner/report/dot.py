"""Draws a plan in Graphviz's DOT language."""

from affinity.graph import ABSENT

from ..core.plan import ControlStep, PlanData
from ..plumbing.text import count, printable
from .overview import overview_of, total_size
from .picture import edges
from .summary import shortened
from .svg import colour_of

_NAME_SHOWN = 200
"""The most characters that a line shows, since Graphviz refuses very long strings."""


def affinity_dot(plan: PlanData) -> str:
    """Draw each placed node in its device's colour, with its reason as the tooltip. Transfers are bold."""
    return _nodes_dot(plan, clustered=False)


def clusters_dot(plan: PlanData) -> str:
    """Draw the same as `affinity_dot`, with a frame around the nodes of each subgraph."""
    return _nodes_dot(plan, clustered=True)


def subgraphs_dot(plan: PlanData) -> str:
    """Draw a box for each subgraph, and the bytes between them. A dashed edge stays on one device."""
    overview = overview_of(plan)
    lines = []
    for site in overview.sites:
        inside = [f"in {body} of {node}" for node, body in site.inside]
        size = count(len(site.placed), "node")
        label = _text(f"{site.index}: {site.subgraph.device}", f"{size}: {site.ops()}", *inside)
        lines.append(f"s{site.index} [label={label}, {_filled(plan, site.subgraph.device)}];")
    for (writer, reader), links in edges(overview.links).items():
        stays = overview.sites[writer].subgraph.device == overview.sites[reader].subgraph.device
        label, names = (
            _text(total_size(link.type for link in links)),
            _text(*(link.value for link in links[:10])),
        )
        lines.append(f"s{writer} -> s{reader} [label={label}, tooltip={names}{', style=dashed' * stays}];")
    return _digraph("subgraphs", lines)


def _nodes_dot(plan: PlanData, clustered: bool) -> str:
    overview = overview_of(plan)
    ids = {name: f"n{number}" for number, name in enumerate(overview.placements)}
    lines = []
    for name, placement in overview.placements.items():
        decision = placement.decision
        label = _text(name, f"{placement.op} on {decision.device or 'no device'}")
        verdicts = (f"{d.name}: {v.reason}" for d, v in zip(plan.devices, placement.verdicts, strict=False))
        tooltip = _text(*verdicts, f"{decision.cause}: {decision.reason}")
        lines.append(f"{ids[name]} [label={label}, tooltip={tooltip}, {_filled(plan, decision.device)}];")
    for site in overview.sites if clustered else ():
        label = _text(f"subgraph {site.index}: {site.subgraph.device}")
        lines.append(
            f"subgraph cluster_{site.index} {{ label={label}; {' '.join(ids[n] for n in site.placed)} }}"
        )
    for part in plan.walk():
        lines += _edges(part, ids)
    return _digraph("affinity", lines)


def _edges(plan: PlanData, ids: dict[str, str]) -> list[str]:
    graph = plan.graph
    lines = []
    for name, placement in plan.placements.items():
        for value in dict.fromkeys(graph.reads[graph.node_ids[name]]):
            if value == ABSENT or graph.constant[value] or graph.producer[value] == ABSENT:
                continue
            writer = graph.names[graph.producer[value]]
            crosses = plan.placements[writer].decision.device != placement.decision.device
            style = f" [penwidth=2.5, label={_text(str(graph.types[value]))}]" if crosses else ""
            lines.append(f"{ids[writer]} -> {ids[name]}{style};")
    for step in plan.steps:
        if isinstance(step, ControlStep):
            lines += [
                f"{ids[step.node]} -> {ids[first]} [style=dotted, label={_text(body)}];"
                for body, inner in step.bodies.items()
                for first in list(inner.placements)[:1]
            ]
    return lines


def _digraph(name: str, lines: list[str]) -> str:
    head = ['node [shape=box, style="filled,rounded", fontname="Helvetica"];', 'edge [fontname="Helvetica"];']
    return "\n".join([f"digraph {name} {{", *(f"  {line}" for line in head + lines), "}", ""])


def _filled(plan: PlanData, device: str) -> str:
    colour = colour_of(plan, device)
    return f'color="{colour}", fillcolor="{colour}55"'


def _text(*lines: str) -> str:
    """Quote lines so that Graphviz shows them as they are. It would read `\\N` and `&lt;` as codes."""
    escaped = (
        shortened(printable(line), _NAME_SHOWN)
        .replace("\\", "\\\\")
        .replace('"', '\\"')
        .replace("&", "&amp;")
        for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'
