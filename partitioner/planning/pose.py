"""From a model and its devices to the problem whose solution is the plan."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import OptionError
from ..formats.source import Source
from .ask import Asker
from .pins import check_pins
from .problem import Problem


def pose(
    source: Source, asker: Asker, samples: Sequence[dict[str, Any]], cache_dir: str | os.PathLike[str] | None
) -> Problem:
    """Ask the devices, rewrite control flow, then search for accuracy and speed; or recall all that."""
    if asker.options.tolerance is not None and not samples:
        raise OptionError("tolerance is measured on samples. Give some, with samples= or --samples.")
    if not cache_dir:
        return _work_out(source, asker, samples)
    from ..storage.cache import Cache

    cache = Cache.of(cache_dir, source, asker, samples)
    asker = replace(asker, cache=cache)
    if (problem := cache.problem(source, asker)) is None:
        cache.keep_problem(problem := _work_out(source, asker, samples))
    else:
        check_pins(problem)
    return problem


def _work_out(source: Source, asker: Asker, samples: Sequence[dict[str, Any]]) -> Problem:
    options = asker.options
    if samples and source.format == "onnx" and any(target.precision for target in asker.targets):
        from ..precision.asking import misfits_on

        asker = replace(asker, misfits=misfits_on(source, asker.targets, samples))
    problem = asker.problem(source)
    for note in check_pins(problem):
        problem = problem.with_note(note)
    if source.format == "onnx" and source.graph.nested:
        from ..control.placing import with_control_flow

        problem = with_control_flow(problem, asker)
    if options.tolerance is not None:
        from ..precision.tolerance import within_tolerance

        problem = within_tolerance(problem, samples)
    if options.objective != "priority":
        from ..costs.objectives import for_objective

        problem = for_objective(problem, samples)
    return problem
