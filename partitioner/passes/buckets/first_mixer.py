"""Finds the first node that mixes padding into a model's result."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from affinity.graph import ABSENT, SIZES, Graph
from runtime.tensors import is_float

from ...model.reference import Reference
from ...model.signature import Sample
from ...verify.error import relative_error

_SAME_NUMBER = 2e-6


def first_mixer(
    reference: Reference, plain: Sample, padded: Sample, output: int, sides: Collection[str], bound: float
) -> int:
    """Return the first node on the way to a wrong output that reads right values and writes a wrong one.

    A padded value is right if the unpadded one lies at its start, or at its end for padding on the left.
    """
    graph = reference.graph
    written = (value for node in graph.placed for value in graph.writes[node] if value != ABSENT)
    values = [value for value in written if graph.readers[value] and _holds_data(graph, value)]
    values = list(dict.fromkeys([*values, output]))
    before, after = (
        dict(zip(values, reference.run(each, graph.names_of(values)), strict=True))
        for each in (plain, padded)
    )
    # A Reshape that merges axes moves the real numbers and does no harm, unless that is all that is wrong.
    may_move = not _holds_every_number(after[output], before[output])

    @cache
    def is_wrong(value: int) -> bool:
        if value not in before or _error_at_an_end(after[value], before[value], sides) <= bound:
            return False
        return not (may_move and _holds_every_number(after[value], before[value]))

    return _earliest(reference, graph.producer[output], is_wrong)


def inner_error(padded: Any, plain: Any, sides: Collection[str], bound: float) -> float:
    """Return how much padding changed a value inside the model, whose real numbers may have moved."""
    error = _error_at_an_end(padded, plain, sides)
    return 0.0 if error > bound and _holds_every_number(padded, plain, bound / 10) else error


def _holds_data(graph: Graph, value: int) -> bool:
    """Tell a tensor of data from sizes and positions, which differ with padding and need not do harm."""
    node, known = graph.producer[value], graph.types[value]
    if graph.ops[node] in SIZES or node in graph.shape_arithmetic:
        return "float" in str(known.dtype) and len(known.shape or ()) > 1
    return known.kind == "tensor"


def _earliest(reference: Reference, last: int, is_wrong: Callable[[int], bool]) -> int:
    graph, found = reference.graph, {last}
    for node in range(last, -1, -1):
        if node in found:
            found.update(graph.producer[value] for value in graph.reads[node] if is_wrong(value))
    return min(found)


def _error_at_an_end(padded: Any, plain: Any, sides: Collection[str]) -> float:
    if not isinstance(plain, np.ndarray) or padded.ndim != plain.ndim:
        return math.inf
    ends = [
        [slice(size) if side == "right" else slice(larger - size, None) for side in sides if larger > size]
        or [slice(None)]
        for size, larger in zip(plain.shape, padded.shape, strict=True)
    ]
    return min(relative_error(padded[part], plain) for part in product(*ends))


def _holds_every_number(padded: Any, plain: Any, error: float = _SAME_NUMBER) -> bool:
    if not isinstance(plain, np.ndarray) or padded.size <= plain.size:
        return False
    if not is_float(plain.dtype):
        return bool(np.isin(plain, padded).all())
    wanted, held = (each[np.isfinite(each)].astype(np.float64) for each in (plain, padded))
    held = np.sort(np.append(held, np.inf))
    slack = error * np.abs(wanted).max(initial=0.0)
    return bool((held[np.searchsorted(held, wanted - slack)] <= wanted + slack).all())
