"""Explains why a node is on its device, and why a subgraph is not merged with another."""

import re
from collections import Counter
from collections.abc import Iterable

from affinity import Cause, Verdict
from affinity.graph import NodeOutcome

from ..core.errors import OptionError
from ..core.plan import Placement, PlanData, Subgraph
from ..plumbing.table import table
from ..plumbing.text import count, listing, printable, suggest
from .merging import apart, why_apart
from .overview import Overview, SubgraphSite, overview_of, total_size
from .rewrites import Rewrites, accuracy

_PARTS_SHOWN = 5
GENERAL = (
    "This is the general plan. Calls run on a plan for each set of shapes: to see one, ask compiled.plan "
    "after a call, or fix the shapes."
)


def explain(plan: PlanData, node: str | int | Subgraph) -> str:
    """Describe each device's verdict on a node and what decided, or what keeps a subgraph from merging.

    Give a node by the user's name for it, even if it was folded, inlined or rewritten. Give a subgraph as
    one of `plan.subgraphs`, as its index there, or as that index in text if no node has such a name.
    """
    overview = overview_of(plan)
    lines = _by_name(plan, overview, node) if isinstance(node, str) else []
    lines = lines or _subgraph(overview, _find_site(plan, overview, node))
    return "\n".join(map(printable, [*lines, *([GENERAL] if plan.problem and plan.problem.by_shape else [])]))


def all_outcomes(plan: PlanData) -> dict[str, NodeOutcome]:
    """Return what became of each node, at any depth, that no device runs in its original form."""
    return {name: outcome for part in plan.walk() for name, outcome in part.outcomes.items()}


def describe_outcome(outcome: NodeOutcome) -> str:
    """Describe a node's outcome, such as `was folded: it is computed from constants.`"""
    return f"{'is' if outcome.kind == 'unused' else 'was'} {outcome.kind}: {sentence(outcome.reason)}"


def short_verdict(verdict: Verdict) -> str:
    """Describe a verdict in a word or two."""
    if not verdict.accepted:
        return "refuses" if verdict.cause is Cause.SUPPORT else f"refuses ({verdict.cause})"
    return "last resort" if verdict.last_resort else "accepts"


def verdict_row(device: str, verdict: Verdict) -> list[str]:
    """Return a device's verdict as the cells of a table: its name, its answer and its reason."""
    return [device, short_verdict(verdict), " ".join(verdict.reason.split())]


def further_rules(rewrites: Rewrites, name: str) -> list[str]:
    """Return a sentence for each rule that rewrote nodes which came from a node, with the rule's bound."""
    lines = []
    for group in rewrites.groups(each for each in rewrites.at(name) if each != name):
        nodes = f"{count(group.ops.total(), 'node')} that came from it ({group.label})"
        lines.append(f"The rule {group.rule!r} ({accuracy(group.bound)}) then rewrote {nodes}.")
    return lines


def where_parts_run(overview: Overview, parts: Iterable[str]) -> str:
    """Say in one sentence on which devices, and in which subgraphs, the parts of a rewritten node run."""
    homes: dict[str, list[int]] = {}
    for name in parts:
        if placement := overview.placements.get(name):
            homes.setdefault(placement.decision.device, []).extend(overview.homes.get(name, [-1]))
    places = []
    for device, indices in homes.items():
        known = sorted(set(indices) - {-1})
        where = f"subgraph {known[0]}" if len(known) == 1 else count(len(known), "subgraph")
        places.append(f"{count(len(indices), 'node')} on {device}{f', in {where}' if known else ''}")
    return f"It runs as {'; '.join(places)}." if places else "None of its parts is left to run."


def _by_name(plan: PlanData, overview: Overview, name: str) -> list[str]:
    lines = []
    outcome = all_outcomes(plan).get(name)
    if name in overview.placements:
        lines += _placed(plan, overview, name, overview.placements[name])
    elif homes := overview.homes.get(name):
        where = ", ".join(
            f"{home} on {overview.sites[home].subgraph.device}" for home in homes[:_PARTS_SHOWN]
        )
        more = f" and {len(homes) - _PARTS_SHOWN:,} more" if len(homes) > _PARTS_SHOWN else ""
        lines += [
            f"Node {name!r} is fed by constants alone, so it has no device of its own.",
            f"It is copied into each subgraph that reads it: {where}{more}.",
        ]
    elif not outcome and (holder := _holder(plan, name)):
        lines += [f"Node {name!r} is in a body of {holder!r}, and runs where that does.", ""]
        lines += _placed(plan, overview, holder, overview.placements[holder])
    if outcome:
        lines.append(f"Node {name!r} ({outcome.op}) {describe_outcome(outcome)}")
    if outcome and outcome.rule:
        lines += table([verdict_row(*refusal) for refusal in outcome.rule.refusals], indent="  ")
        lines += (
            [] if outcome.rule.refusals else ["It was replaced so that the model could change its opset."]
        )
    lines += further_rules(overview.rewrites, name)
    made = set(overview.rewrites.parts(name))
    parts = {n: p for n, p in overview.placements.items() if n in made or p.origin == name != n}
    if made:
        lines += _rewritten_parts(plan, overview, parts)
    elif parts:
        lines += _parts(plan, overview, name, parts)
    return lines


def _rewritten_parts(plan: PlanData, overview: Overview, parts: dict[str, Placement]) -> list[str]:
    """Describe where the parts of a rewritten node run, and why some of them missed the first device."""
    lines, behind = [where_parts_run(overview, parts)], dict[tuple[str, str], list[str]]()
    for name, placement in parts.items():
        if placement.decision.device != plan.devices[0].name:
            behind.setdefault((placement.op, placement.decision.device), []).append(name)
    rows = []
    for (op, device), names in sorted(behind.items(), key=lambda entry: -len(entry[1]))[:_PARTS_SHOWN]:
        first, decision = parts[names[0]].verdicts[0], parts[names[0]].decision
        refused = f"{plan.devices[0].name} {short_verdict(first)}: {first.reason}"
        why = f"decided by {decision.cause}: {decision.reason}" if first.accepted else refused
        rows.append([f"{len(names):,}", f"{op} on {device}", " ".join(why.split())])
    return lines + table(rows, right=[0], indent="  ")


def _holder(plan: PlanData, name: str) -> str | None:
    """Return the innermost placed node whose bodies hold a node of this name, if there is one."""
    for part in reversed(list(plan.walk())):
        graph = part.graph
        for node, nested in graph.nested.items():
            if any(inner == name for inner, _ in nested):
                return graph.names[node]
    return None


def _placed(plan: PlanData, overview: Overview, name: str, placement: Placement) -> list[str]:
    decision, homes = placement.decision, overview.homes.get(name)
    where = f"runs on {decision.device}, in subgraph {homes[0]}" if homes else "is driven by the host"
    lines = [f"Node {name!r} ({placement.op}) {where}."]
    if placement.origin != name:
        lines.append(f"It comes from node {placement.origin!r}.")
    verdicts = zip(plan.devices, placement.verdicts, strict=False)
    rows = [verdict_row(device.name, verdict) for device, verdict in verdicts]
    rows += [[device, "is missing", reason] for device, reason in plan.missing.items()]
    lines += [*table(rows, indent="  "), f"Decided by {decision.cause}: {sentence(decision.reason)}"]
    lines += [sentence(part.remarks[name]) for part in plan.walk() if name in part.remarks]
    for site in overview.sites if not homes else ():
        if bodies := [body for node, body in site.inside if node == name]:
            lines.append(f"  {bodies[0]}: subgraph {site.index} on {site.subgraph.device} ({site.ops()})")
    return lines


def _parts(plan: PlanData, overview: Overview, name: str, parts: dict[str, Placement]) -> list[str]:
    """Describe where the nodes made from one node went, in detail for some that missed the first device."""
    devices = Counter(placement.decision.device for placement in parts.values())
    spread = ", ".join(f"{nodes:,} on {device}" for device, nodes in devices.items())
    lines = [f"{count(len(parts), 'node')} came from {name!r}: {spread}."]
    behind = [part for part, p in parts.items() if p.decision.device != plan.devices[0].name]
    told = (behind or list(parts)[:1])[:_PARTS_SHOWN]
    for part in told:
        lines += ["", *_placed(plan, overview, part, parts[part])]
    if rest := [part for part in parts if part not in told]:
        lines += ["", f"The others: {listing(rest)}."]
    return lines


def _find_site(plan: PlanData, overview: Overview, wanted: str | int | Subgraph) -> SubgraphSite:
    if isinstance(wanted, Subgraph):
        site = next((site for site in overview.sites if site.subgraph == wanted), None)
        if site is None:
            raise OptionError("That subgraph is not one of this plan's. Pass one of plan.subgraphs.")
        return site
    number = re.fullmatch(r"(?:subgraph\s*|#)?(-?\d{1,9})", str(wanted).strip().lower())
    if not number:
        raise OptionError(f"No node is named {wanted!r}.{_hint(plan, overview, str(wanted))}")
    if not -len(overview.sites) <= int(number[1]) < len(overview.sites):
        raise OptionError(
            f"There is no subgraph {number[1]}: the plan has {len(overview.sites):,}, numbered from 0."
        )
    return overview.sites[int(number[1])]


def _hint(plan: PlanData, overview: Overview, typed: str) -> str:
    op = typed.removeprefix("op:").lower()
    ops = {name: placement.op for name, placement in overview.placements.items()} | overview.rewrites.ops
    if of_op := [name for name, own in ops.items() if own.lower() == op]:
        return f" That is an op; its nodes are {listing(of_op)}."
    origins = (placement.origin for placement in overview.placements.values())
    named = [*overview.placements, *overview.homes, *all_outcomes(plan), *origins]
    known = [overview.rewrites.source(name) for name in named]
    return suggest(typed, known) or f" The nodes are {listing(list(dict.fromkeys(known)))}."


def _subgraph(overview: Overview, site: SubgraphSite) -> list[str]:
    subgraph, types = site.subgraph, site.plan.types
    lines = [
        f"Subgraph {site.index} runs {count(len(site.placed), 'node')} on {subgraph.device}: {site.ops(6)}.",
        *(f"It is inside the {body} of {node!r}." for node, body in site.inside),
        f"  nodes:  {listing(site.placed)}",
    ]
    for verb, values in (("reads: ", subgraph.inputs), ("writes:", subgraph.outputs)):
        lines.append(f"  {verb} {listing(values)} ({total_size(types[value] for value in values)})")
    return lines + why_apart(overview, site.index, apart(overview).get(site.index))


def sentence(text: str) -> str:
    """Return `text` on one line, ending in exactly one full stop."""
    return f"{' '.join(text.split()).rstrip('.')}."
