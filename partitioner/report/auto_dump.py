"""`PARTITIONER_DUMP=folder`: a dump of each plan that is made or compiled, and of each failure to do so."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..core.errors import PartitionerError, warn
from ..core.plan import PlanData
from ..driver import Driver

VARIABLE = "PARTITIONER_DUMP"


@dataclass
class Watch:
    """How far the watched work has come."""

    driver: Driver
    plan: PlanData | None


@contextmanager
def watching(driver: Driver, plan: PlanData | None = None) -> Iterator[Watch]:
    """Dump what the block leaves in the watch, unless that is `plan` and all went well."""
    watch = Watch(driver, plan)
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
        dump_next(folder, watch.plan, watch.driver, failure)
    except (OSError, PartitionerError) as error:
        warn(f"{VARIABLE}: no dump was written: {error}")
