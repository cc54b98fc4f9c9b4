"""Runs the steps that both strategies share: join nodes, find rings, isolate nodes, and check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...core.errors import OptionError
from ...core.options import STRATEGIES
from .checker import check
from .connected import connected_parts
from .dag import Dag, Edges, contract, follow, members
from .groups import Groups, must_parts, should_parts
from .rings import Ring
from .slack import Tie, Transfer, use_slack
from .waves import fewest_waves, lower_bound


@dataclass(frozen=True)
class Collected:
    """A partition that has passed the checker."""

    subgraphs: list[list[int]]
    """The subgraphs in run order, each with its nodes sorted."""
    lower_bound: int
    """No valid partition of these labels has fewer subgraphs, with or without groups."""
    broken: list[int]
    """The groups of `should` that a cut parts, by index."""
    rings: list[Ring]


def collect(
    predecessors: Edges,
    labels: Sequence[int],
    *,
    strategy: str = "fewest",
    must: Groups = (),
    should: Groups = (),
    patterns: Groups = (),
    transfers: Iterable[Transfer] | None = None,
) -> Collected:
    """Cut nodes, numbered in a topological order, into one-device subgraphs that run one after another.

    A label is a device's number; a node labelled -1 takes no part and connects nothing. A group of `must`
    is never parted, and one of `should` only to break a ring or by its labels. Both may cost subgraphs.

    `fewest` gives the minimum for two devices and no groups, in near linear time. Where that is free it
    keeps `patterns` together, and then cuts where `transfers` are small; those are read once at most.
    `connected` only joins nodes along edges.
    """
    if strategy not in STRATEGIES:
        raise OptionError(f"There is no strategy {strategy!r}. Use 'fewest' or 'connected'.")
    whole = Dag(predecessors, labels)
    nodes = _Units(whole, range(len(whole)))
    if min(labels, default=0) < 0:
        nodes = nodes.merged(must_parts(whole, ()))
    units = nodes.merged(must_parts(nodes.dag, nodes.of_groups(must))) if must else nodes
    rings: list[Ring] = []
    if should:
        part_of, found = should_parts(units.dag, units.of_groups(should))
        rings += units.in_nodes(found)
        units = units.merged(part_of)

    if strategy == "connected":
        part_of, found = connected_parts(units.dag)
        rings += units.in_nodes(found)
        home, bound = units.merged(part_of).unit_of, lower_bound(nodes.dag)
    else:
        wave_of, bound = fewest_waves(units.dag)
        if units is not nodes:
            bound = lower_bound(nodes.dag)
        if transfers is not None or patterns or should:
            wave_of = use_slack(units.dag, wave_of, lambda: units.ties(transfers or (), [*should, *patterns]))
        home = follow(units.unit_of, wave_of)

    subgraphs = [subgraph for subgraph in members(home) if subgraph]
    check(predecessors, labels, subgraphs, must)
    broken = [index for index, group in enumerate(should) if len({home[node] for node in group} - {-1}) > 1]
    return Collected(subgraphs, bound, broken, rings)


@dataclass(frozen=True, eq=False)
class _Units:
    """The graph after some nodes were merged or left out, and the unit that each of the caller's is in."""

    dag: Dag
    unit_of: Sequence[int]

    def merged(self, part_of: Sequence[int]) -> _Units:
        dag, moved = contract(self.dag, part_of)
        return _Units(dag, follow(self.unit_of, moved))

    def of_nodes(self, nodes: Iterable[int]) -> tuple[int, ...]:
        unit_of = self.unit_of
        return tuple({unit_of[node]: None for node in nodes if node >= 0 and unit_of[node] >= 0})

    def of_groups(self, groups: Groups) -> list[tuple[int, ...]]:
        return [units for group in groups if len(units := self.of_nodes(group)) > 1]

    def in_nodes(self, rings: Sequence[Ring]) -> list[Ring]:
        """Translate rings of units into rings of the caller's nodes."""
        inside = members(self.unit_of) if rings else []
        return [Ring(tuple(inside[u][0] for u in ring.subgraphs), inside[ring.isolated][0]) for ring in rings]

    def ties(self, transfers: Iterable[Transfer], groups: Groups) -> Iterator[Tie]:
        """Yield what a cut costs: a value once for each subgraph it enters, and a group more than all."""
        total = 1
        for producer, readers, nbytes in transfers:
            if len(units := self.of_nodes((producer, *readers))) > 1:
                total += nbytes * len(units)
                yield units, nbytes
        for units in self.of_groups(groups):
            yield units, total
