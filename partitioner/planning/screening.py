"""What rules a node out before its device is asked: a profile, a known defect, or 32-bit arithmetic."""

from functools import cache, cached_property

import numpy as np

from affinity import Verdict
from affinity.defects import defects_of
from affinity.limits import Limits
from affinity.widths import Widths

from ..devices import Target
from ..formats.source import Source
from ..graph import ABSENT

_READ_BYTES = 2**24


def widths_of(source: Source) -> Widths:
    graph = source.graph

    def content(value: int) -> np.ndarray | None:
        if graph.producer[value] == ABSENT and graph.types[value].nbytes <= _READ_BYTES:
            return source.constant(value)
        return graph.small_constant(value)

    return Widths(graph, content)


class Screen:
    """Looks at the nodes of one model, and inside their bodies."""

    def __init__(self, source: Source) -> None:
        self._source, self._graph = source, source.graph
        self._inner = cache(lambda node: [Screen(body) for body in source.bodies(node, lean=True).values()])

    @cached_property
    def _widths(self) -> Widths:
        return widths_of(self._source)

    def objections(self, target: Target) -> dict[int, Verdict]:
        """The nodes that `target` refuses, or takes only as a last resort, whatever its runtime says."""
        graph, limits, traits = self._graph, target.limits, target.traits
        defects = defects_of(target.backend_name, traits.version) if self._source.format == "onnx" else {}
        limited = limits != Limits()
        refusal = cache(lambda reason, cause: Verdict(False, reason, cause))
        found = {}
        for node in graph.placed:
            verdict = None
            if limited and (reason := limits.refusal(graph, node)):
                verdict = refusal(reason, "profile")
            elif defect := next(
                (d for d in defects.get(graph.ops[node], ()) if d.matches(graph, node)), None
            ):
                verdict = refusal(f"{defect.reason} (seen in {defect.seen_in})", "defect")
            elif node in graph.nested:
                verdict = self._inside(target, node)
            if verdict is None and not traits.wide_types:
                verdict = self._widths.hazard(node)
            if verdict:
                found[node] = verdict
        return found

    def _inside(self, target: Target, node: int) -> Verdict | None:
        found = [
            (body._graph.names[inner], verdict)
            for body in self._inner(node)
            for inner, verdict in body.objections(target).items()
        ]
        if not self._inner(node):
            reasons = ((name, target.limits.op_refusal(op)) for name, op in self._graph.nested[node])
            found = [(name, Verdict(False, reason, "profile")) for name, reason in reasons if reason]
        if not found:
            return None
        name, worst = min(found, key=lambda pair: pair[1].accepted)
        return Verdict(
            worst.accepted, f"for {name!r} inside it, {worst.reason}", worst.cause, worst.reluctant
        )
