"""Draws a plan as SVG: a lane for each device, subgraphs in run order, and transfers weighted by bytes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..core.plan import PlanData
from ..plumbing.text import count, listing
from .chart import chart
from .overview import Link, Overview, SubgraphSite, device_caveats, overview_of, total_size
from .summary import headline
from .svg import FAINT, LABELS, LANE, LETTER, busy_devices, colour_of, escape, label, svg

_FITTED, _PAGE = 810, 1220
_BOX, _PADDING, _GUTTER, _BRACKET = 58, 7, 54, 20
_NARROWEST, _WIDEST, _GAP = 76, 170, 22
_MOST_SQUEEZED = 16
"""A standalone picture of more subgraphs is a chart, since their boxes would have no room for text."""


@dataclass(frozen=True)
class _Layout:
    lanes: Mapping[str, float]
    """The top of each device's boxes."""
    boxes: list[tuple[float, float]]
    """The left edge and the width of each subgraph."""
    width: float
    height: float


def picture(plan: PlanData) -> str:
    """Return a standalone SVG of a whole plan, for a notebook or a page."""
    overview = overview_of(plan)
    if len(overview.sites) > _MOST_SQUEEZED:
        parts, height = chart(plan, overview, LABELS + _FITTED)
    else:
        layout = _lay_out(plan, overview, fitted=True)
        drawing = "".join(_drawing(plan, overview, layout, {}, live=False))
        parts = [*_lane_labels(plan, layout), f'<g transform="translate({LABELS})">{drawing}</g>']
        height = layout.height
    role = f'role="img" aria-label="{escape(headline(plan, overview))}"'
    paper = '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>'
    return svg(LABELS + _FITTED + 8, height, role, [paper, *parts])


def whole_plan(plan: PlanData, overview: Overview) -> str:
    """Return the report's chart of the whole plan, or nothing if the lanes show it all without scrolling."""
    if _lay_out(plan, overview, fitted=False).width < _FITTED + 1:
        return ""
    parts, height = chart(plan, overview, _PAGE)
    return svg(_PAGE + 4, height, f'role="img" aria-label="{escape(headline(plan, overview))}"', parts)


def panes(plan: PlanData, overview: Overview, captions: Mapping[int, str]) -> tuple[str, str]:
    """Return two SVGs: the lanes' names, and the lanes at full size with a button for each subgraph."""
    layout = _lay_out(plan, overview, fitted=False)
    return (
        svg(LABELS, layout.height, 'aria-hidden="true"', _lane_labels(plan, layout)),
        svg(
            layout.width,
            layout.height,
            'role="group" aria-label="Subgraphs in run order"',
            _drawing(plan, overview, layout, captions, live=True),
        ),
    )


def edges(links: Iterable[Link]) -> dict[tuple[int, int], list[Link]]:
    """Group links by the two subgraphs that they join."""
    found: dict[tuple[int, int], list[Link]] = {}
    for link in links:
        found.setdefault((link.writer, link.reader), []).append(link)
    return found


def _lay_out(plan: PlanData, overview: Overview, fitted: bool) -> _Layout:
    top = 8 + _PADDING + _BRACKET * max((len(site.inside) for site in overview.sites), default=0)
    lanes = {device.name: top + row * (_BOX + _GUTTER) for row, device in enumerate(busy_devices(plan))}
    sizes = [len(site.placed) for site in overview.sites]
    largest = max(sizes, default=1)
    widths = [_NARROWEST + (_WIDEST - _NARROWEST) * math.sqrt(size / largest) for size in sizes]
    natural = sum(widths) + _GAP * (len(widths) + 1)
    scale = _FITTED / natural if fitted or natural < _FITTED else 1
    boxes, left = [], _GAP * scale
    for width in widths:
        boxes.append((left, width * scale))
        left += (width + _GAP) * scale
    return _Layout(lanes, boxes, natural * scale, max(lanes.values(), default=0) + _BOX + _PADDING + 8)


def _lane_labels(plan: PlanData, layout: _Layout) -> list[str]:
    parts = []
    for device in busy_devices(plan):
        top, facts = (
            layout.lanes[device.name],
            device_caveats(device).replace(" on ", ", on ", 1).split(", ")[:3],
        )
        first = top + _BOX / 2 + 4 - 7.5 * len([fact for fact in facts if fact])
        colour = colour_of(plan, device.name)
        parts += [
            f'<rect x="8" y="{top:.0f}" width="5" height="{_BOX}" rx="2" fill="{colour}"/>',
            label(20, first, device.name, LABELS - 30, "ink"),
            *(label(20, first + 15 * row, fact, LABELS - 20) for row, fact in enumerate(facts, 1) if fact),
        ]
    return parts


def _drawing(
    plan: PlanData, overview: Overview, layout: _Layout, captions: Mapping[int, str], live: bool
) -> list[str]:
    lanes = [
        f'<rect class="lane" y="{top - _PADDING:.0f}" width="{layout.width:.0f}" '
        f'height="{_BOX + 2 * _PADDING}" rx="6" fill="{LANE}"/>'
        for top in layout.lanes.values()
    ]
    boxes = [_box(plan, site, layout, captions.get(site.index), live) for site in overview.sites]
    return [*lanes, *_brackets(overview, layout), *_transfers(overview, layout), *boxes]


def _box(plan: PlanData, site: SubgraphSite, layout: _Layout, caption: str | None, live: bool) -> str:
    (left, width), top = layout.boxes[site.index], layout.lanes[site.subgraph.device]
    colour, size = colour_of(plan, site.subgraph.device), count(len(site.placed), "node")
    title = escape(f"Subgraph {site.index} on {site.subgraph.device}, {size}: {site.ops()}")
    ops = next((text for n in (3, 2) if len(text := site.ops(n, "")) * LETTER < width - 12), site.ops(1, ""))
    button = f' class="box" id="s{site.index}" role="button" tabindex="{-bool(site.index)}"' if live else ""
    return (
        f'<g{button}><title>{title}</title><rect x="{left:.1f}" y="{top:.0f}" width="{width:.1f}" '
        f'height="{_BOX}" rx="{min(5, width / 4):.0f}" fill="{colour}" fill-opacity="0.22" stroke="{colour}" '
        f'stroke-width="{min(1.5, width / 4):.1f}"/>'
        + label(left + 7, top + 17, f"#{site.index}", width - 10, "ink")
        + label(left + width - 6, top + 17, caption or "", width - 36, anchor="end") * bool(caption)
        + label(left + 7, top + 34, size, width - 10)
        + label(left + 7, top + 50, ops, width - 10)
        + "</g>"
    )


def _transfers(overview: Overview, layout: _Layout) -> list[str]:
    joined = edges(overview.transfers)
    weights = {ends: sum(link.type.nbytes for link in links) for ends, links in joined.items()}
    heaviest = max(weights.values(), default=0) or 1
    curves, labels = [], []
    for (writer, reader), links in joined.items():
        (from_left, from_width), (to_left, to_width) = layout.boxes[writer], layout.boxes[reader]
        from_top, to_top = (layout.lanes[overview.sites[end].subgraph.device] for end in (writer, reader))
        x1, x2 = from_left + from_width * 0.75, to_left + to_width * 0.25
        y1, y2 = (from_top + _BOX, to_top) if from_top < to_top else (from_top, to_top + _BOX)
        bend = y1 + math.copysign(_GUTTER / 2, y2 - y1)
        stroke = min(1 + 9 * math.sqrt(weights[writer, reader] / heaviest), from_width / 2, to_width / 2)
        amount = total_size(link.type for link in links)
        title = escape(f"#{writer} to #{reader}, {amount}: {listing([link.value for link in links], 4)}")
        curves.append(
            f'<path class="transfer t{writer} t{reader}" d="M{x1:.1f} {y1:.0f}C{x1:.1f} {bend:.0f} {x2:.1f} '
            f'{bend:.0f} {x2:.1f} {y2:.0f}" fill="none" stroke="{FAINT}" stroke-width="{stroke:.1f}" '
            f'stroke-opacity="{0.55 if reader == writer + 1 else 0.22}"><title>{title}</title></path>'
        )
        if reader == writer + 1 and to_width >= 70:
            labels.append(label(to_left - 4, y2 + (12 if y1 < y2 else -4), amount, 100, anchor="end"))
    return curves + labels


def _brackets(overview: Overview, layout: _Layout) -> list[str]:
    """Draw a bracket above the lanes, over the subgraphs of each body."""
    spans: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for site in overview.sites:
        for depth in range(len(site.inside)):
            spans.setdefault(site.inside[: depth + 1], []).append(site.index)
    parts = []
    for inside, indices in spans.items():
        (node, body), y = inside[-1], 2 + _BRACKET * len(inside)
        left, right = layout.boxes[indices[0]][0], sum(layout.boxes[indices[-1]])
        parts += [
            f'<path class="bracket" d="M{left:.1f} {y + 4}v-4H{right:.1f}v4" fill="none" stroke="{FAINT}"/>',
            label(left, y - 4, f"{body} of {node}", right - left),
        ]
    return parts
