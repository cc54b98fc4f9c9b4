"""The objectives other than priority. Each leaves its choice in the problem's `preferred`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..planning.problem import Problem
from .latency import for_latency
from .throughput import for_throughput
from .times import Times


def for_objective(problem: Problem, samples: Sequence[Mapping[str, Any]]) -> Problem:
    if not problem.source.graph.placed:
        return problem
    choose = for_latency if problem.options.objective == "latency" else for_throughput
    return choose(problem, Times(problem, samples), samples)
