"""`PARTITIONER_DUMP=folder`: a dump of each plan that is made or compiled, and of each failure to do so."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import PartitionerError, PartitionerWarning

if TYPE_CHECKING:
    from ..plan import Plan
    from ..planning.problem import Problem

VARIABLE = "PARTITIONER_DUMP"


@dataclass
class Watch:
    """How far the watched work has come."""

    plan: Plan | None = None
    problem: Problem | None = None


@contextmanager
def watching(plan: Plan | None = None) -> Iterator[Watch]:
    """Dump what the block leaves in the watch, unless that is `plan` and all went well."""
    watch = Watch(plan)
    try:
        yield watch
    except PartitionerError as error:
        _dump(watch, error)
        raise
    if watch.plan is not plan:
        _dump(watch, None)


def _dump(watch: Watch, failure: PartitionerError | None) -> None:
    if not (folder := os.environ.get(VARIABLE)):
        return
    from .dump import dump_next

    try:
        dump_next(folder, watch.plan, getattr(failure, "problem", watch.problem), failure)
    except (OSError, PartitionerError) as error:
        warnings.warn(f"{VARIABLE}: no dump was written: {error}", PartitionerWarning, stacklevel=1)
