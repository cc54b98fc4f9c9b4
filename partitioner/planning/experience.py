"""Remembers what devices took of a model for one shape, so that they need not be asked again for the next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from affinity.graph import Graph

from ..core.problem import Problem

_Key = tuple[str, str, str]


class Experience:
    """A node that a device took is presumed to be taken for other shapes too, and a trial checks that.

    A refusal may hold for one shape alone, so a refused node is asked about again.
    """

    def __init__(self) -> None:
        self._taken: set[_Key] = set()
        self._refused_in_a_trial: set[tuple[str, str]] = set()

    def needs_asking(self, device: str, graph: Graph, unit: Sequence[int], presumed: bool) -> bool:
        """Tell whether to ask about a unit. `presumed` says that the device is taken to accept it anyway."""
        if any((device, graph.names[node]) in self._refused_in_a_trial for node in unit):
            return True
        return not presumed and not self._taken.issuperset(_keys(device, graph, unit))

    def took(self, device: str, graph: Graph, unit: Sequence[int]) -> None:
        self._taken.update(_keys(device, graph, unit))

    def learn(self, problem: Problem) -> None:
        """Record which nodes the trials of a completed problem found to be refused."""
        claims = (claim for part in problem.walk() for claim in part.claims if claim.from_trial)
        self._refused_in_a_trial.update((claim.device, name) for claim in claims for name in claim.nodes)


def _keys(device: str, graph: Graph, unit: Sequence[int]) -> Iterable[_Key]:
    return ((device, graph.names[node], graph.ops[node]) for node in unit)
