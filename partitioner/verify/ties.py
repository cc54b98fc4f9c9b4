"""Recognises near ties, in which a device chooses differently from the reference and is just as right."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from affinity.graph import ABSENT, Graph

_CHOICE_AT = {"TopK": 1, "ArgMax": 0, "ArgMin": 0, "NonMaxSuppression": 0}
"""For each op that chooses among scores, the position of the output that holds the chosen indices."""

_MASK = 1e4
"""Scores this large that were not chosen are masks, and say nothing about the scale of the others."""


def choosers(graph: Graph) -> dict[str, int]:
    """Map the name of each value that holds chosen indices to the node that chooses them, in run order."""
    found = {}
    for node in graph.placed:
        position = _CHOICE_AT.get(graph.ops[node])
        for value in () if position is None else graph.writes[node][position : position + 1]:
            if value != ABSENT:
                found[graph.value_names[value]] = node
    return found


def near_tie(
    op: str,
    attributes: Mapping[str, Any],
    operands: Sequence[Any],
    expected: np.ndarray,
    got: np.ndarray,
    tolerance: float,
) -> bool:
    """Tell whether `got` is a right choice for operands that differ from these by a relative `tolerance`."""
    if op == "NonMaxSuppression":
        return _suppression_holds(attributes, operands, got, tolerance)
    scores, axis = np.asarray(operands[0]), chosen_axis(op, attributes)
    if got.shape != expected.shape or got.min() < 0 or got.max() >= scores.shape[axis]:
        return False
    if got.ndim < scores.ndim:
        got, expected = np.expand_dims(got, axis), np.expand_dims(expected, axis)
    if (np.diff(np.sort(got, axis), axis=axis) == 0).any():
        return False
    mine, theirs = np.take_along_axis(scores, got, axis), np.take_along_axis(scores, expected, axis)
    if not attributes.get("sorted", 1) or str(attributes.get("sort", "value")).lower() != "value":
        mine, theirs = np.sort(mine, axis), np.sort(theirs, axis)
    if scores.dtype.kind in "iub":
        return np.array_equal(mine, theirs)
    slack = tolerance * _scale(scores, theirs)
    return np.allclose(mine.astype(np.float64), theirs.astype(np.float64), 0, slack, equal_nan=True)


def chosen_axis(op: str, attributes: Mapping[str, Any]) -> int:
    return int(attributes.get("axis", -1 if op == "TopK" else 0))


def _scale(scores: np.ndarray, chosen: np.ndarray) -> float:
    sizes, best = np.abs(scores.astype(np.float64)), np.abs(chosen.astype(np.float64))
    return float(max(sizes[sizes < _MASK].max(initial=0), best[np.isfinite(best)].max(initial=0)))


def _suppression_holds(
    attributes: Mapping[str, Any], operands: Sequence[Any], got: np.ndarray, tolerance: float
) -> bool:
    """Tell whether NonMaxSuppression could pick `got`, if each close comparison may fall either way."""
    boxes, scores = operands[:2]
    most, overlap, floor = (*operands[2:], None, None, None)[:3]
    most, overlap = int(_scalar(most, 0)), _scalar(overlap, 0)
    floor, slack = _scalar(floor, -np.inf), tolerance * _scale(scores, scores[:0])
    centred = attributes.get("center_point_box") or str(attributes.get("box_encoding")).lower() == "center"
    picks = got[got[:, 0] >= 0]  # OpenVINO pads with rows of -1.
    if (picks < 0).any() or (picks >= scores.shape).any():
        return False
    for batch, kind in np.ndindex(*scores.shape[:2]):
        score, corners = scores[batch, kind], _corners(boxes[batch].astype(np.float64), bool(centred))
        picked = picks[(picks[:, 0] == batch) & (picks[:, 1] == kind), 2]
        surely, maybe = score > floor + slack, score >= floor - slack
        for box in picked:
            if not maybe[box] or (score[surely] > score[box] + slack).any():
                return False
            shared = _overlaps(corners, box)
            surely &= shared < overlap - tolerance
            maybe &= shared <= overlap + tolerance
            surely[box] = maybe[box] = False
        if len(picked) > most or (len(picked) < most and surely.any()):
            return False
    return True


def _scalar(operand: Any, default: float) -> float:
    return default if operand is None else float(np.asarray(operand).item())


def _corners(boxes: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    first, second = boxes[:, :2], boxes[:, 2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    return np.minimum(first, second), np.maximum(first, second)


def _overlaps(corners: tuple[np.ndarray, np.ndarray], box: int) -> np.ndarray:
    """Return the intersection over union of each box with the box at index `box`."""
    low, high = corners
    shared = (np.minimum(high, high[box]) - np.maximum(low, low[box])).clip(min=0).prod(axis=1)
    areas = (high - low).prod(axis=1)
    return shared / np.maximum(areas + areas[box] - shared, np.finfo(np.float64).tiny)
