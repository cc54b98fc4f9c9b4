"""Draws a whole plan of any length as a bar chart: a lane for each device, and subgraphs in run order."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ..core.plan import PlanData
from ..plumbing.text import count
from .overview import Overview, SubgraphSite
from .svg import FAINT, LABELS, LANE, busy_devices, colour_of, escape, label

_MOST_COLUMNS = 120
_TOP, _LANE, _GAP, _AXIS = 8, 44, 6, 42
_MOST_TICKS = 12


def chart(plan: PlanData, overview: Overview, width: float) -> tuple[list[str], float]:
    """Return the elements of a chart of this width, and its height.

    In a long plan, a column stands for several subgraphs in a row, so the chart's size does not grow.
    """
    sites, devices = overview.sites, [device.name for device in busy_devices(plan)]
    tops = {device: _TOP + row * (_LANE + _GAP) for row, device in enumerate(devices)}
    bottom, pitch = _TOP + len(devices) * (_LANE + _GAP) - _GAP, (width - LABELS) / len(sites)
    # A multiple of the number of lanes, or devices that simply take turns would show as ripples.
    each = (
        1
        if len(sites) <= _MOST_COLUMNS
        else len(devices) * math.ceil(len(sites) / _MOST_COLUMNS / len(devices))
    )
    columns = [sites[first : first + each] for first in range(0, len(sites), each)]
    sizes = [_nodes_by_device(column) for column in columns]
    largest = max(max(size.values()) for size in sizes)
    parts = [part for device, top in tops.items() for part in _lane(plan, device, top, width)]
    for column, size in zip(columns, sizes, strict=True):
        left, room = LABELS + column[0].index * pitch, len(column) * pitch
        bars = ""
        for device, nodes in size.items():
            height = max(3, (_LANE - 4) * nodes / largest)
            bars += (
                f'<rect x="{left + room * 0.08:.1f}" y="{tops[device] + _LANE - height:.1f}" '
                f'width="{room * 0.84:.1f}" height="{height:.1f}" fill="{colour_of(plan, device)}"/>'
            )
        parts.append(
            f'<g class="column" data-first="{column[0].index}"><title>{escape(_title(column, size))}</title>'
            f'<rect class="target" x="{left:.1f}" y="{_TOP}" width="{room:.1f}" height="{bottom - _TOP}" '
            f'fill-opacity="0"/>{bars}</g>'
        )
    unit = "one subgraph" if each == 1 else f"{each:,} subgraphs in a row"
    legend = f"Each column is {unit}. Height shows nodes: the tallest bar has {largest:,}."
    return [
        *parts,
        *_ticks(len(sites), pitch, bottom),
        label(LABELS, bottom + _AXIS - 8, legend, width - LABELS),
        f'<rect class="window" y="{_TOP - 3}" height="{bottom - _TOP + 6}" rx="3" fill="none" '
        f'data-left="{LABELS}" data-pitch="{pitch:.5f}"/>',
    ], bottom + _AXIS


def _nodes_by_device(column: Sequence[SubgraphSite]) -> Counter[str]:
    nodes: Counter[str] = Counter()
    for site in column:
        nodes[site.subgraph.device] += len(site.placed)
    return nodes


def _title(column: Sequence[SubgraphSite], size: Counter[str]) -> str:
    shares = ", ".join(f"{count(nodes, 'node')} on {device}" for device, nodes in size.items())
    if len(column) == 1:
        return f"Subgraph {column[0].index}, {shares}: {column[0].ops()}"
    return f"Subgraphs {column[0].index} to {column[-1].index}: {shares}"


def _lane(plan: PlanData, device: str, top: float, width: float) -> list[str]:
    subgraphs = count(sum(subgraph.device == device for subgraph in plan.subgraphs), "subgraph")
    return [
        f'<rect x="8" y="{top}" width="5" height="{_LANE}" rx="2" fill="{colour_of(plan, device)}"/>',
        label(20, top + 19, device, LABELS - 30, "ink"),
        label(20, top + 34, subgraphs, LABELS - 20),
        f'<rect class="lane" x="{LABELS}" y="{top}" width="{width - LABELS:.0f}" '
        f'height="{_LANE}" fill="{LANE}"/>',
    ]


def _ticks(subgraphs: int, pitch: float, top: float) -> list[str]:
    """Number the subgraphs below the lanes, in round steps."""
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(step for step in steps if subgraphs <= step * _MOST_TICKS)
    parts = []
    for index in range(0, subgraphs, step):
        x, text = LABELS + (index + 0.5) * pitch, f"#{index}"
        parts.append(f'<path class="bracket" d="M{x:.1f} {top}v5" stroke="{FAINT}"/>')
        parts.append(label(x, top + 17, text, 2 * (subgraphs - index - 0.5) * pitch, anchor="middle"))
    return parts
