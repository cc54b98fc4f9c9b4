"""Holds the topological sort that the rest of the code shares."""

import heapq
from collections.abc import Sequence


def topological_order(successors: Sequence[Sequence[int]], keys: Sequence[float] | None = None) -> list[int]:
    """Return the order that always takes the ready vertex with the least key, in O(E + V log V).

    A vertex's key is by default its number. Vertices on or after a cycle are left out.
    """
    keys = range(len(successors)) if keys is None else keys
    waiting = [0] * len(successors)
    for following in successors:
        for vertex in following:
            waiting[vertex] += 1
    ready = sorted((keys[vertex], vertex) for vertex, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for vertex in successors[order[-1]]:
            waiting[vertex] -= 1
            if not waiting[vertex]:
                heapq.heappush(ready, (keys[vertex], vertex))
    return order
