"""Improves a placement by alpha-expansion (Boykov, Veksler and Zabih, 2001).

For each device in turn, a minimum cut picks the nodes that join it.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from .cost import HOST, CostModel, Labels

_JOINS, _STAYS = 0, 1
"""The source and the sink. They also stand for the nodes that have no choice."""

_RESOLUTION = 2**29
"""The flow solver counts in 32-bit integers, and adds the two directions of an edge."""

_ROUNDS = 4


def expand(model: CostModel, start: Labels, toll: float = 0.0) -> list[int]:
    """Return a placement that no expansion improves, launches aside. For two devices it is the minimum.

    A minimum cut cannot count subgraphs. Instead, each value that goes from one device to another pays
    `toll` times the mean of the two devices' launch times.
    """
    labels = list(start)
    devices = len(model.devices)
    settled = 0
    for turn in range(_ROUNDS * devices):
        joining = _expansion(model, labels, turn % devices, toll)
        for node in joining:
            labels[node] = turn % devices
        settled = 1 if joining else settled + 1
        if settled == devices:
            break
    return labels


def _expansion(model: CostModel, labels: Labels, alpha: int, toll: float) -> list[int]:
    free = [node for node, label in enumerate(labels) if label != alpha and alpha in model.choices[node]]
    if not free:
        return []
    cut = _Cut(len(free))
    vertex = {HOST: _STAYS} | {
        node: _JOINS if label == alpha else _STAYS for node, label in enumerate(labels)
    }
    for index, node in enumerate(free, 2):
        vertex[node] = index
        gain = model.devices[labels[node]].node_seconds[node] - model.devices[alpha].node_seconds[node]
        if gain > 0:
            cut.charge(gain, [_JOINS], [index])
        else:
            cut.charge(-gain, [index], [_STAYS])

    def price(nbytes: float, source: int, destination: int) -> float:
        seconds = model.move_seconds(nbytes, source, destination)
        if source == destination or HOST in (source, destination):
            return seconds
        return seconds + toll * sum(model.devices[d].launch_seconds for d in (source, destination)) / 2

    for producer, readers, nbytes in model.values:
        home = HOST if producer == HOST else labels[producer]
        writer = [vertex[producer]]
        cut.charge(price(nbytes, home, alpha), map(vertex.__getitem__, readers), writer)
        by_device: dict[int, list[int]] = {}
        for node in readers:
            by_device.setdefault(HOST if node == HOST else labels[node], []).append(vertex[node])
        for device, staying in by_device.items():
            now, then = price(nbytes, home, device), price(nbytes, alpha, device)
            cut.charge(min(now, then), [_JOINS], staying)
            cut.charge(then - now, writer, staying)
            # This overcharges if the readers join without the writer, a case that no cut can express.
            if device != alpha:
                cut.charge(now - then, [_JOINS], writer if writer != [_STAYS] else staying)
    for nodes, seconds in model.fusions:
        inside = [vertex[node] for node in nodes]
        whole = all(labels[node] == labels[nodes[0]] for node in nodes)
        cut.charge(seconds, inside if whole else [_JOINS], inside)
    return [free[index - 2] for index in cut.solve() if index < len(free) + 2]


class _Cut:
    """A minimum-cut problem in which each vertex joins or stays. Only vertices from 2 on have the choice."""

    def __init__(self, free: int) -> None:
        self._vertices = free + 2
        self._edges: list[tuple[int, int, float]] = []

    def charge(self, price: float, joins: Iterable[int], stays: Iterable[int]) -> None:
        """Pay `price`, if it is positive, when any of `joins` joins and any of `stays` stays."""
        if price <= 0:
            return
        tails = [vertex for vertex in joins if vertex != _STAYS]
        heads = [vertex for vertex in stays if vertex != _JOINS]
        if not tails or not heads or (_JOINS in tails and _STAYS in heads):
            return
        tail, head = self._any_of(tails, _JOINS), self._any_of(heads, _STAYS)
        self._edges.append((tail, head, price))

    def _any_of(self, vertices: Sequence[int], side: int) -> int:
        """Return a vertex that is on `side` as soon as one of `vertices` is."""
        if side in vertices:
            return side
        if len(vertices) == 1:
            return vertices[0]
        helper = self._vertices
        self._vertices += 1
        self._edges += [(v, helper, np.inf) if side == _JOINS else (helper, v, np.inf) for v in vertices]
        return helper

    def solve(self) -> list[int]:
        """Return the vertices that join at the least price. Of equally cheap sets, it is the smallest."""
        tails, heads, prices = np.array(self._edges).reshape(-1, 3).T
        if not (standing_still := prices[tails == _JOINS].sum()):
            return []
        ends = (tails.astype(np.int32), heads.astype(np.int32))
        capacity = csr_array((prices, ends), shape=(self._vertices, self._vertices))
        capacity.data = np.rint(np.minimum(capacity.data / standing_still, 1.5) * _RESOLUTION).astype(
            np.int32
        )
        residual = capacity - maximum_flow(capacity, _JOINS, _STAYS).flow
        residual.eliminate_zeros()
        return sorted(breadth_first_order(residual, _JOINS, return_predecessors=False)[1:].tolist())
