"""Holds what the pictures of a plan share: colours, labels and the frame of an SVG."""

import html

from ..core.plan import PlanData
from ..core.target import PlannedDevice
from ..plumbing.text import printable
from .summary import shortened

INK, FAINT, LANE = "#1b1f24", "#57606a", "#f3f5f7"
LABELS = 150
"""The width of the column that names the lanes."""
LETTER = 6.4
"""The mean width of a letter, to tell how much text fits."""

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
"""Okabe and Ito's palette, whose colours stay apart for the colour-blind."""
_NO_DEVICE = "#888888"


def colour_of(plan: PlanData, device: str) -> str:
    names = [known.name for known in plan.devices]
    return _COLOURS[names.index(device) % len(_COLOURS)] if device in names else _NO_DEVICE


def busy_devices(plan: PlanData) -> list[PlannedDevice]:
    """Return the devices that run a subgraph, by priority. Only these get a lane."""
    used = {subgraph.device for subgraph in plan.subgraphs}
    return [device for device in plan.devices if device.name in used]


def escape(text: str) -> str:
    """Escape `text` for HTML or XML, as content or as a quoted attribute."""
    return html.escape(printable(text))


def svg(width: float, height: float, role: str, parts: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" {role} font-size="12" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">\n' + "\n".join(parts) + "\n</svg>\n"
    )


def label(x: float, y: float, text: str, room: float, style: str = "faint", anchor: str = "start") -> str:
    """Return a line of text that is shortened to fit `room`, or nothing if too little of it would."""
    letters = int(room / LETTER)
    if letters < min(len(text), 7):
        return ""
    look = f'fill="{INK}" font-weight="600"' if style == "ink" else f'fill="{FAINT}"'
    anchored = "" if anchor == "start" else f' text-anchor="{anchor}"'
    shown = escape(shortened(text, letters))
    return f'<text class="{style}" x="{x:.1f}" y="{y:.0f}" {look}{anchored}>{shown}</text>'
