"""Finds a formula for each axis of an output that padding changes, and checks it against real runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from affinity.graph import Dimension

from ...model.dimensions import evaluate
from ...model.padder import Sizes

Run = tuple[Sizes, Sequence[Any]]
"""The sizes of the dimensions in one run of the reference, and its outputs."""


def output_formulas(
    names: Sequence[str], symbolic: Mapping[str, Sequence[Dimension]], pairs: Sequence[tuple[Run, Run]]
) -> dict[str, dict[int, str | None]]:
    """Return the formulas of the axes that differ between the unpadded and the padded run of any pair."""
    runs, found = [run for pair in pairs for run in pair], dict[str, dict[int, str | None]]()
    for at, name in enumerate(names):
        shapes = [getattr(results[at], "shape", ()) for _, results in runs]
        for axis in range(len(shapes[0])) if len(set(map(len, shapes))) == 1 else ():
            seen = [shape[axis] for shape in shapes]
            if seen[::2] != seen[1::2]:
                stated = symbolic.get(name, ())[axis : axis + 1]
                candidates = (f for f in (*stated, _linear(runs, seen)) if isinstance(f, str))
                fitting = (f for f in candidates if [evaluate(f, sizes) for sizes, _ in runs] == seen)
                found.setdefault(name, {})[axis] = next(fitting, None)
    return found


def _linear(runs: Sequence[Run], seen: Sequence[int]) -> str | None:
    """Return the sum of whole multiples of the dimensions that comes closest, if the runs settle it."""
    symbols = list(runs[0][0])
    points = np.array([[*(sizes[symbol] for symbol in symbols), 1] for sizes, _ in runs])
    factors, _, rank, _ = np.linalg.lstsq(points, np.array(seen), rcond=None)
    if rank <= len(symbols) or len(np.unique(points, axis=0)) <= rank:
        return None
    *multiples, rest = (round(factor) for factor in factors)
    return " + ".join(
        [*(f"{m} * {symbol}" for m, symbol in zip(multiples, symbols, strict=True) if m), str(rest)]
    )
