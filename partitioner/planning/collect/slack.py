"""A node with slack may sit in several waves. This uses that freedom to move fewer bytes."""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from affinity.union_find import UnionFind

from .dag import Dag, Edges, members
from .waves import turns_of

Transfer = tuple[int, Sequence[int], int]
"""A value: the node that writes it (-1 for an input), the nodes that read it, and its bytes."""

Tie = tuple[Sequence[int], int]
"""A tie is some nodes, and the price of each further wave that they are spread over."""

_PASSES = 6


def use_slack(dag: Dag, earliest: Sequence[int], ties: Callable[[], Iterable[Tie]]) -> list[int]:
    """Return each node's wave, with the ties as cheap as a local search gets them. No wave is added.

    Passes go alternately towards later and earlier waves. Each moves a connected stretch of nodes one
    by one and keeps the best beginning of those moves, as Kernighan and Lin do, so it finds the smallest
    tensor of a chain behind larger ones. Near linear; `ties` is only called if some node has slack.
    """
    layout = _Layout(dag, earliest, ties)
    if all(len(turns) == 1 for turns in turns_of(layout.order).values()):
        return layout.wave_of
    for number in range(_PASSES):
        # At first no node can move earlier, and a pass finds nothing new after an idle one.
        if not layout.improve(later=number % 2 == 0) and number != 1:
            break
    return layout.wave_of


class _Layout:
    def __init__(self, dag: Dag, wave_of: Sequence[int], ties: Callable[[], Iterable[Tie]]) -> None:
        self.dag = dag
        self.wave_of = list(wave_of)
        self.order = [0] * (max(wave_of, default=-1) + 1)
        for wave, label in zip(wave_of, dag.labels, strict=True):
            self.order[wave] = label
        self._make_ties = ties
        self._spreads: dict[int, Counter[int]] = {}

    @cached_property
    def _ties(self) -> list[Tie]:
        return list(self._make_ties())

    @cached_property
    def _ties_of(self) -> Edges:
        found: list[list[int]] = [[] for _ in self.wave_of]
        for tie, (nodes, _) in enumerate(self._ties):
            for node in nodes:
                found[node].append(tie)
        return found

    def improve(self, later: bool) -> bool:
        """Go through the waves once, and tell whether any node moved."""
        sign = 1 if later else -1
        ahead = self.dag.successors if later else self.dag.predecessors
        # With waves counted in the direction of the pass, both directions read the same.
        turns = {
            device: [sign * wave for wave in own[::sign]] for device, own in turns_of(self.order).items()
        }
        wave_of = self.wave_of
        moved = False
        for wave, nodes in list(enumerate(members(wave_of)))[::-sign]:
            own = turns[self.order[wave]]
            if own[-1] == sign * wave:
                continue
            following = own[bisect_right(own, sign * wave)]
            goals: dict[int, int] = {}
            for node in nodes[::-sign]:
                limit = own[-1]
                for other in ahead[node]:
                    limit = min(limit, sign * goals.get(other, wave_of[other]))
                    if limit < following:
                        break
                else:
                    goals[node] = sign * own[bisect_right(own, limit) - 1]
            for stretch in self._stretches(list(goals), ahead):
                moved |= self._move_best_beginning(stretch, goals, ahead)
        return moved

    def _stretches(self, nodes: Sequence[int], ahead: Edges) -> list[list[int]]:
        """Split `nodes` into the sets that edges and ties connect, each in the order given."""
        place = {node: position for position, node in enumerate(nodes)}
        sets = UnionFind(len(nodes))
        first_in: dict[int, int] = {}
        for node, position in place.items():
            for other in ahead[node]:
                sets.union(position, place.get(other, position))
            for tie in self._ties_of[node]:
                sets.union(position, first_in.setdefault(tie, position))
        return [[nodes[position] for position in part] for part in members(sets.numbered())]

    def _move_best_beginning(self, stretch: Sequence[int], goals: dict[int, int], ahead: Edges) -> bool:
        """Move all the nodes, always past the dearest cut next, and undo what follows the best state."""
        home = self.wave_of[stretch[0]]
        behind: dict[int, list[int]] = {node: [] for node in stretch}
        waiting = dict.fromkeys(stretch, 0)
        for node in stretch:
            for other in ahead[node]:
                if other in behind:
                    behind[other].append(node)
                    waiting[node] += 1
        front = sorted((-self._paid_at(node), node) for node in stretch if not waiting[node])
        moves: list[int] = []
        change = best = keep = 0
        while front:
            moves.append(node := heapq.heappop(front)[1])
            change += self._move(node, goals[node])
            if change < best:
                best, keep = change, len(moves)
            for other in behind[node]:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(front, (-self._paid_at(other), other))
        for node in moves[keep:]:
            self._move(node, home)
        return keep > 0

    def _paid_at(self, node: int) -> int:
        """Add up the node's ties that are spread now, each price shared among its nodes in this wave."""
        paid = 0
        for tie in self._ties_of[node]:
            nodes, price = self._ties[tie]
            if (here := self._spread(tie)[self.wave_of[node]]) < len(nodes):
                paid += price // here
        return paid

    def _move(self, node: int, wave: int) -> int:
        """Put a node in another wave, and return the change in price."""
        old = self.wave_of[node]
        change = 0
        for tie in self._ties_of[node]:
            spread = self._spread(tie)
            spread[old] -= 1
            spread[wave] += 1
            change += self._ties[tie][1] * ((spread[wave] == 1) - (spread[old] == 0))
        self.wave_of[node] = wave
        return change

    def _spread(self, tie: int) -> Counter[int]:
        """Count how many of a tie's nodes each wave has."""
        if (spread := self._spreads.get(tie)) is None:
            spread = self._spreads[tie] = Counter(map(self.wave_of.__getitem__, self._ties[tie][0]))
        return spread
