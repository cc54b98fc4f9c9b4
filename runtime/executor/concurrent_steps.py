"""Runs independent steps at once, if that proves faster than one after another."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, wait
from typing import Any

TRIALS = 4
"""The number of runs that are timed each way before one way is chosen."""
WORTHWHILE = 0.9


class ConcurrentSteps:
    """A call that runs several steps, given by index. A step's exception gets that index as its `step`."""

    def __init__(self, calls: Mapping[int, Callable[[], Any]], pool: Executor) -> None:
        self._calls, self._pool = calls, pool
        self._times: list[float] = []
        self.at_once: bool | None = None

    def __call__(self) -> None:
        if self.at_once is not None:
            self._run(self.at_once)
            return
        start = time.perf_counter()
        self._run(at_once=len(self._times) % 2 == 1)
        self._times.append(time.perf_counter() - start)
        if len(self._times) == 2 * TRIALS:
            self.at_once = min(self._times[1::2]) < WORTHWHILE * min(self._times[::2])

    def _run(self, at_once: bool) -> None:
        first, *others = self._calls
        if not at_once:
            for step in self._calls:
                self._call(step)
            return
        pending = [self._pool.submit(self._call, step) for step in others]
        try:
            self._call(first)
        finally:
            wait(pending)
        for future in pending:
            future.result()

    def _call(self, step: int) -> None:
        try:
            self._calls[step]()
        except Exception as error:
            error.step = step  # type: ignore[attr-defined]
            raise
