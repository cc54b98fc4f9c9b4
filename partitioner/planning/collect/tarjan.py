"""Finds strongly connected components after Tarjan (1972), with a list in place of the call stack."""

from collections.abc import Iterable, Sequence


def cyclic_components(neighbours: Sequence[Iterable[int]]) -> list[list[int]]:
    """Return the strongly connected components of two or more vertices, each sorted, in O(V + E).

    Exact: a vertex that only lies between two cycles is in none. Edges may point either way.
    """
    finished = len(neighbours) + 1
    number = [0] * len(neighbours)  # 0 until visited, `finished` once its component is known
    low = [0] * len(neighbours)
    visited = 0
    unassigned: list[int] = []
    components: list[list[int]] = []
    for root in range(len(neighbours)):
        if number[root]:
            continue
        number[root] = low[root] = visited = visited + 1
        unassigned.append(root)
        path = [(root, iter(neighbours[root]))]
        while path:
            vertex, edges = path[-1]
            for other in edges:
                if not number[other]:
                    number[other] = low[other] = visited = visited + 1
                    unassigned.append(other)
                    path.append((other, iter(neighbours[other])))
                    break
                low[vertex] = min(low[vertex], number[other])
            else:
                path.pop()
                if low[vertex] < number[vertex]:
                    caller = path[-1][0]
                    low[caller] = min(low[caller], low[vertex])
                    continue
                component: list[int] = []
                while number[vertex] != finished:
                    component.append(unassigned.pop())
                    number[component[-1]] = finished
                if len(component) > 1:
                    components.append(sorted(component))
    return components
