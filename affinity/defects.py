"""Nodes that a runtime claims and then computes wrongly, from `defects.toml`."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

import numpy as np

from .limits import GraphView


class Graph(GraphView, Protocol):
    def small_constant(self, value: int, /) -> np.ndarray | None: ...


@dataclass(frozen=True)
class Defect:
    """One entry of the file, which explains the fields. All stated conditions must hold."""

    id: str
    backend: str
    ops: Sequence[str]
    seen_in: str
    reason: str
    fixed_in: str | None = None
    equal: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    unequal: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    without: str | None = None
    given_input: int | None = None
    run_time_input: int | None = None
    negative: Sequence[int | str] = ()
    weights: str | None = None

    def matches(self, graph: Graph, node: int) -> bool:
        attributes, read = graph.attributes(node), graph.reads[node]
        if any(attributes.get(name) not in values for name, values in self.equal.items()):
            return False
        if any(attributes.get(name) in (None, *values) for name, values in self.unequal.items()):
            return False
        if self.without in attributes or (self.given_input is not None and _at(read, self.given_input) < 0):
            return False
        if self.run_time_input is not None:
            value = _at(read, self.run_time_input)
            if value < 0 or graph.constant[value]:
                return False
        if self.weights is not None:
            shape: Any = graph.types[read[1]].shape
            known = shape is not None and all(isinstance(size, int) and size >= 0 for size in shape)
            if known and not _WEIGHTS[self.weights](shape, attributes):
                return False
        return not self.negative or any(_is_negative(graph, node, where) for where in self.negative)


def _inputs_in_threes(shape: Sequence[int], attributes: Mapping[str, Any]) -> bool:
    outputs, inputs, *kernel = shape
    pointwise = {*kernel, *attributes.get("strides", ())} == {1} and not any(attributes.get("pads", ()))
    in_threes = inputs > 3 and inputs % 3 == 0 and inputs % 4 != 0
    return attributes.get("group", 1) == 1 and in_threes and outputs % 4 == 0 and not pointwise


def _vector_spans_groups(shape: Sequence[int], attributes: Mapping[str, Any]) -> bool:
    each = shape[0] // attributes.get("group", 1)
    return each > 4 and each % math.gcd(shape[0], 4) != 0


_WEIGHTS = {"inputs_in_threes": _inputs_in_threes, "vector_spans_groups": _vector_spans_groups}


def _at(values: Sequence[int], position: int) -> int:
    return values[position] if position < len(values) else -1


def _is_negative(graph: Graph, node: int, where: int | str) -> bool:
    if isinstance(where, str):
        numbers = graph.attributes(node).get(where)
    else:
        value = _at(graph.reads[node], where)
        numbers = None if value < 0 else graph.small_constant(value)
    return numbers is not None and bool((np.asarray(numbers) < 0).any())


@cache
def all_defects() -> tuple[Defect, ...]:
    listed = tomllib.loads(files(__package__).joinpath("defects.toml").read_text("utf-8"))
    return tuple(Defect(id=key, **entry) for key, entry in listed.items())


def defects_of(backend: str, version: str) -> dict[str, list[Defect]]:
    """By ONNX op. A defect counts in every version until one is known to have fixed it."""
    found: dict[str, list[Defect]] = {}
    for defect in all_defects():
        fixed = defect.fixed_in is not None and _numbers(version) >= _numbers(defect.fixed_in)
        if backend.startswith(defect.backend) and not fixed:
            for op in defect.ops:
                found.setdefault(op, []).append(defect)
    return found


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
