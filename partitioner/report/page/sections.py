"""Builds the report's HTML. All text passes through `escape`."""

import base64
import hashlib
import json
from collections.abc import Container, Sequence
from importlib.resources import files

from ...plumbing.plain import plain
from ...plumbing.text import count, duration
from ..findings import Findings
from ..picture import panes, whole_plan
from ..rewrites import accuracy
from ..summary import device_rows, headline, remarks, shortened
from ..svg import colour_of, escape
from .data import page_data

_BLOCKERS_OPEN = 5
_REASON_SHOWN = 220


def report_html(findings: Findings) -> str:
    """Return the report's page, with the summary, the rewrites, the blockers, the picture and a search.

    Its security policy lets it load nothing, and run only its own script.
    """
    assets = files(__package__)
    script, style = (assets.joinpath(name).read_text("utf-8") for name in ("report.js", "report.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    data = json.dumps(page_data(findings), separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    title = escape(
        headline(findings.plan, findings.overview)
        if findings.plan.steps or not findings.failure
        else "No plan"
    )
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, '
            'initial-scale=1"><link rel="icon" href="data:,">',
            f"<title>{title}</title><style>{style}</style></head><body>",
            f'<header><h1>{title}</h1><button id="theme"></button></header><main>',
            *_summary(findings),
            *_rewritten(findings),
            *_blockers(findings),
            *_picture(findings),
            *_measured(findings),
            f'</main><script id="data" type="application/json">{data}</script>',
            f"<script>{script}</script></body></html>\n",
        ]
    )


def _summary(findings: Findings) -> list[str]:
    plan, parts = findings.plan, []
    if failure := findings.failure:
        parts.append(_block(f"{type(failure).__name__}: {failure}", "failure"))
        if not plan.steps:
            return parts
    head, *rows = [[escape(cell) for cell in row] for row in device_rows(plan, findings.overview)]
    for device, row in zip(plan.devices, rows, strict=True):
        row[0] = f'<span class="swatch" style="background:{colour_of(plan, device.name)}"></span>{row[0]}'
        if findings.seconds:
            own = (t for at, t in findings.seconds.items() if plan.subgraphs[at].device == device.name)
            row.append(duration(spent) if (spent := sum(own)) else "")
    parts.append(_table([*head, "Time"] if findings.seconds else head, rows, numbers=range(1, 7)))
    if notes := remarks(plan, findings.overview):
        parts.append(f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>")
    if verification := findings.verification:
        parts += ["<h2>Result</h2>", _block(verification.brief(), "" if verification.ok else "failure")]
    return parts


def _rewritten(findings: Findings) -> list[str]:
    rows = [
        [
            f'<button data-rule="{position}">{escape(group.label)}</button>',
            escape(", ".join(group.devices)),
            f"{len(group.nodes):,}",
            escape(group.rule),
            accuracy(group.bound),
        ]
        for position, group in enumerate(findings.overview.rewrites.ranked())
    ]
    head = ["Op", "For", "Nodes", "Rule", "Accuracy"]
    return ["<h2>Rewritten</h2>", _table(head, rows, numbers=(2,))] if rows else []


def _blockers(findings: Findings) -> list[str]:
    if not findings.blockers:
        return []
    parts = ["<h2>What would help most</h2>"]
    for fix in findings.fixes or ():
        parts.append(f"<p><code>{escape(fix.flags)}</code><br>{escape(fix.effect())}</p>")
    head = ["If supported", "On", "Nodes", "Subgraphs", "Refused because"]
    rows = [
        [
            f'<button data-blocker="{position}">{escape(blocker.label)}</button>',
            escape(blocker.device),
            f"{len(blocker.nodes):,}",
            "" if blocker.after is None else f"{blocker.before:,} &rarr; {blocker.after:,}",
            escape(shortened(blocker.reason, _REASON_SHOWN))
            + f'<div class="hint">{escape(shortened(blocker.remark, _REASON_SHOWN))}</div>',
        ]
        for position, blocker in enumerate(findings.blockers)
    ]
    parts.append(_table(head, rows[:_BLOCKERS_OPEN], numbers=(2, 3)))
    if rest := rows[_BLOCKERS_OPEN:]:
        more = count(len(rest), "more blocker")
        parts.append(f"<details><summary>{more}</summary>{_table(head, rest, numbers=(2, 3))}</details>")
    return parts


def _picture(findings: Findings) -> list[str]:
    captions = {index: duration(seconds) for index, seconds in findings.seconds.items()}
    culprit = findings.verification and findings.verification.fault
    if culprit:
        captions[culprit.subgraph] = "wrong"
    labels, lanes = panes(findings.plan, findings.overview, captions) if findings.overview.sites else ("", "")
    chart = whole_plan(findings.plan, findings.overview) if lanes else ""
    hint = (
        "The frame marks the part that is enlarged below. Click a column to go there. "
        * bool(chart)
        + "Click a subgraph, or tab to it and use the arrow keys. "
        "A line is a transfer between devices, thicker for more bytes."
    )
    return [
        "<h2>Subgraphs in run order</h2>" if lanes else "",
        f'<div id="whole">{chart}</div>',
        f'<p class="hint">{hint}</p>' if lanes else "",
        f'<div id="picture">{labels}<div id="lanes">{lanes}</div></div>',
        '<div id="browse"><div><input id="search" type="search" aria-label="Find a node" '
        'placeholder="Find a node by name or op (press /)" autocomplete="off"><div id="found"></div></div>',
        '<section id="details" tabindex="-1" aria-live="polite" aria-label="Details">'
        '<p class="hint">The subgraph or node that you choose is explained here.</p></section></div>',
    ]


def _measured(findings: Findings) -> list[str]:
    return [
        f"<details><summary>Measured while planning: {escape(topic)}</summary>"
        f"{_block(json.dumps(plain(found), indent=2, ensure_ascii=False))}</details>"
        for topic, found in findings.plan.measured.items()
    ]


def _block(text: str, style: str = "") -> str:
    lines = "\n".join(escape(line) for line in text.split("\n"))
    return f'<pre class="{style}">{lines}</pre>'


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], numbers: Container[int]) -> str:
    """Return an HTML table of cells that are HTML already. The columns in `numbers` are styled as numbers."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = (' class="number"' if column in numbers else "" for column in range(len(cells)))
        return (
            f"<tr>{''.join(f'<{tag}{s}>{cell}</{tag}>' for s, cell in zip(styles, cells, strict=True))}</tr>"
        )

    return (
        f'<div class="rows"><table>{line("th", head)}{"".join(line("td", row) for row in rows)}</table></div>'
    )
