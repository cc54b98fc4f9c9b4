"""Finds the nodes that made a subgraph fail to compile."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from runtime import Backend, Refusal

from ..core.plan import Subgraph
from ..plumbing import progress
from ..plumbing.text import count
from .extractor import SubmodelExtractor

BodyPath = tuple[tuple[str, str], ...]
"""The bodies around a subgraph, outermost first, each as its control-flow node and the body's name."""


@dataclass(frozen=True)
class CompileFailure:
    """A subgraph whose nodes its device accepted and then failed to compile."""

    inside: BodyPath
    device: str
    refusal: Refusal
    units: Sequence[tuple[Sequence[int], str]]
    """The nodes or groups at fault, each with the runtime's message. It is empty if memory ran out."""


def failing_nodes(
    extractor: SubmodelExtractor, subgraph: Subgraph, refusal: Refusal, backend: Backend
) -> list[tuple[Sequence[int], str]]:
    """Return the nodes or groups at fault. Unless the runtime names them, that takes O(log n) compiles."""
    graph, device, units = extractor.graph, subgraph.device, extractor.units(subgraph)

    def failure(part: Sequence[Sequence[int]]) -> Refusal | None:
        progress.report(f"Finding the node that {device} cannot compile, among {count(len(part), 'node')}")
        try:
            backend.compile(
                extractor.part(device, sorted(n for unit in part for n in unit)), extractor.options(subgraph)
            )
        except Refusal as found:
            return found
        return None

    named = {graph.node_ids.get(name): refusal.reasons.get(name, str(refusal)) for name in refusal.nodes}
    failing: list[tuple[Sequence[int], str]] = [(u, named[n]) for u in units for n in u if n in named]
    if not failing:
        last = bisect_left(range(len(units) - 1), True, key=lambda at: failure(units[: at + 1]) is not None)
        failing = [(units[last], str(refusal))]
    # Try the nodes that look like the failing one now, or each would cost another round of planning.
    first, signature = failing[0][0], extractor.model.signature
    if len(failing) == 1 == len(first):
        alike = [u for u in units if len(u) == 1 and u != first and signature(u[0]) == signature(first[0])]
        if alike and failure([first]):
            failing += [(unit, str(found)) for unit in alike if (found := failure([unit]))]
    return failing
