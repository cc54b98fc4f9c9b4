"""Tracks which values depend on which inputs, and the places where such a value decides what runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

CAUSES = ("random numbers", "state kept between calls", "the work of an unknown op or a leaf")
RANDOM, STATE, UNKNOWN = range(len(CAUSES))
"""The first values of all `Dependencies`. They stand for what can change a result without being an input."""


@dataclass(frozen=True)
class Place:
    """A node that may be a branch. It is one if any of its `deciders` is not constant.

    `question` is what they decide. `function` is the function that holds the node, or empty if none does.
    """

    node: str
    op: str
    path: tuple[str, ...]
    question: str
    deciders: tuple[int, ...]
    function: str = ""


@dataclass(frozen=True)
class Summary:
    """The dependencies of a graph, seen from outside. Each value in it is a root: a cause or an input."""

    outputs: list[tuple[int, ...]]
    places: list[Place]


@dataclass
class Dependencies:
    """The dependencies among the values of a graph or function, bodies included. Loops make them cyclic."""

    inputs: int
    places: list[Place] = field(default_factory=list)
    _readers: list[list[int]] = field(init=False)

    def __post_init__(self) -> None:
        self._readers = [[] for _ in range(len(CAUSES) + self.inputs)]

    def input(self, position: int) -> int:
        return len(CAUSES) + position

    def value(self, reads: Iterable[int] = ()) -> int:
        """Add and return a value that depends on `reads`. Without any, it is a constant."""
        self._readers.append([])
        value = len(self._readers) - 1
        self.feed(value, reads)
        return value

    def feed(self, value: int, reads: Iterable[int]) -> None:
        for read in reads:
            self._readers[read].append(value)

    def call(self, callee: Summary, arguments: Sequence[int], path: tuple[str, ...]) -> list[int]:
        """Add the places of a called function, and return its outputs. Its nodes are not visited again."""

        def bound(roots: Sequence[int]) -> tuple[int, ...]:
            known = [*range(len(CAUSES)), *arguments]
            return tuple(known[root] for root in roots if root < len(known))

        self.places += [replace(p, path=path + p.path, deciders=bound(p.deciders)) for p in callee.places]
        return [self.value(bound(roots)) for roots in callee.outputs]

    def summarise(self, outputs: Sequence[int]) -> Summary:
        """Return each place that a root decides, once and with its first path. O(roots * edges)."""
        roots: list[list[int]] = [[] for _ in self._readers]
        for root in range(len(CAUSES) + self.inputs):
            pending = [root]
            while pending:
                value = pending.pop()
                if roots[value][-1:] != [root]:
                    roots[value].append(root)
                    pending += self._readers[value]
        live: dict[tuple[str, str], Place] = {}
        for place in self.places:
            if deciders := {root for value in place.deciders for root in roots[value]}:
                key = place.function, place.node
                first = live.get(key) or replace(place, deciders=())
                live[key] = replace(first, deciders=tuple(sorted(deciders.union(first.deciders))))
        return Summary([tuple(roots[value]) for value in outputs], list(live.values()))
