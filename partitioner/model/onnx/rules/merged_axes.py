"""Helps rules to see a tensor in fewer axes, by merging neighbours that an op treats alike."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby

from affinity.graph import ValueType

from .builder import Builder, Value, require

OPEN = -1
"""Stands for an open dimension. A Reshape can work out one of them."""
USUAL_RANK = 4
"""Every device takes this rank."""


def require_high_rank(g: Builder) -> None:
    """Give up the rule unless the node reads or writes a tensor of a rank that some devices refuse."""
    types = (known for known in (*g.node.inputs, *g.node.outputs) if known)
    require(any(len(known.shape or ()) > USUAL_RANK for known in types), "the ranks are low already")


def lengths(of: Value | ValueType | None) -> list[int]:
    """Return the length of each axis. The rule is given up for an empty tensor, or two open dimensions."""
    known = of.info.type if isinstance(of, Value) else of
    shape = known.shape if known and known.kind == "tensor" else None
    found = [n if isinstance(n, int) else OPEN for n in shape or ()]
    require(shape is not None and found.count(OPEN) <= 1 and 0 not in found, "a shape is open or empty")
    return found


def total(sizes: Sequence[int]) -> int:
    """Return the length of the axis that some axes merge into."""
    return OPEN if OPEN in sizes else math.prod(sizes)


def runs(roles: Sequence[Hashable]) -> list[list[int]]:
    """Return the runs of neighbouring axes that have the same role. An axis with the role None is dropped."""
    kept = (axis for axis, role in enumerate(roles) if role is not None)
    return [list(run) for _, run in groupby(kept, key=roles.__getitem__)]


def merged(sizes: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    """Return the shape in which each group of axes is one."""
    return [total([sizes[axis] for axis in group]) for group in groups]


def around(sizes: Sequence[int], axis: int) -> list[int]:
    """Return the shape of rank 3 that has one axis in the middle, and the others merged on either side."""
    require(-len(sizes) <= axis < len(sizes), "an axis is out of range")
    axis %= len(sizes)
    return [total(sizes[:axis]), sizes[axis], total(sizes[axis + 1 :])]


def spread(g: Builder, x: Value, sizes: Sequence[int], wanted: Sequence[int]) -> Value:
    """Broadcast from one shape to another of the same rank, in steps of rank 3. The result has any shape."""
    sizes = list(sizes)
    for axis, length in enumerate(wanted):
        if sizes[axis] != length:
            require(sizes[axis] == 1 and length != OPEN, "a dimension is open")
            x = g.Expand(x.reshape(around(sizes, axis)), [1, length, 1])
            sizes[axis] = length
    return x


def as_output(g: Builder, y: Value, position: int = 0) -> Value:
    """Return a result in the shape of one of the node's outputs."""
    return y.reshape(lengths(g.node.outputs[position]))
