"""Compiled submodels stitched into one executable: a flat list of calls over numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .lane import Call, Lane
from .schedule import Schedule

Around = Callable[[Call], Any]
"""Makes a call in place of the executor, to time it, to wait for its device or to give up."""


class StepFailure(Exception):
    """The step at `index` raised the exception that is the cause of this one."""

    def __init__(self, index: int, error: Exception) -> None:
        super().__init__(str(error))
        self.index = index


class Program:
    """Runs a schedule's steps in order. Each slot holds the value that its port describes.

    It is safe from several threads: each call in flight has a lane of its own, with its own buffers.
    Inputs are only read, and results are the caller's.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._idle: list[Lane] = []

    def release(self) -> None:
        """Drop the buffers of the lanes that are idle. The next run makes new ones."""
        self._idle.clear()

    def run(self, inputs: Sequence[Any], around: Around | None = None) -> list[Any]:
        """Outputs by position. Raises `StepFailure`, or what `around` raises that is no `Exception`."""
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = Lane(self.schedule)
        lane.take(inputs)
        try:
            if around is None:
                for call in lane.quickest:
                    call.run()
            else:
                for call in lane.calls:
                    around(call)
        except Exception as error:  # A lane that failed is dropped, with whatever it holds.
            raise StepFailure(getattr(error, "step", call.step), error) from error
        results = lane.give()
        self._idle.append(lane)
        return results
