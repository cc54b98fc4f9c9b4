"""Keeps disjoint sets of the integers below a given size."""


class UnionFind:
    """Disjoint sets, each named by its least member. A call costs O(log n), amortised, by path halving."""

    def __init__(self, size: int) -> None:
        self._parent = list(range(size))

    def find(self, item: int) -> int:
        parent = self._parent
        while (above := parent[item]) != item:
            parent[item] = parent[above]
            item = parent[above]
        return item

    def union(self, one: int, other: int) -> bool:
        """Join two sets. Return False if they were one set already."""
        one, other = self.find(one), self.find(other)
        if one < other:
            self._parent[other] = one
        else:
            self._parent[one] = other
        return one != other

    def numbered(self) -> list[int]:
        """Return the number of each item's set. Sets are numbered from 0 by their least members. O(n)."""
        numbers: list[int] = []
        sets = 0
        for item, above in enumerate(self._parent):
            if above == item:
                numbers.append(sets)
                sets += 1
            else:
                numbers.append(numbers[above])
        return numbers
