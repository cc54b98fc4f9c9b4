"""Turns the decision to plan by shape, with its buckets, into its stored form, and back."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from ..core.problem import Problem
from ..core.shapes import ByShape, Padding, ShapeOptions
from ..plumbing.plain import plain
from . import schema


def shape_record(problem: Problem) -> schema.ByShape | None:
    if not (by_shape := problem.by_shape):
        return None
    wishes, padding = problem.options.shapes, msgspec.convert(plain(by_shape.padding), schema.Padding | None)
    return schema.ByShape(by_shape.deferred, wishes.background, wishes.max_shapes, padding)


def with_shapes(problem: Problem, record: schema.ByShape | None) -> Problem:
    """Return the problem of a saved plan with what it stored. The buckets are not checked again."""
    if record is None:
        return problem
    padding, buckets = None, {}
    if stored := record.padding:
        values = {
            name: float(value) if isinstance(value, str) else value for name, value in stored.values.items()
        }
        padding = msgspec.convert(msgspec.to_builtins(stored) | {"values": {}}, Padding, str_keys=True)
        padding, buckets = (
            replace(padding, values=values),
            {each.name: each.sizes for each in stored.dimensions},
        )
    options = replace(
        problem.options, shapes=ShapeOptions(True, record.background, record.max_shapes, buckets)
    )
    return replace(problem, options=options, by_shape=ByShape(padding, record.deferred))
