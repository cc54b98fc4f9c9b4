"""Times whole plans against each other. They take turns, since the machine's speed drifts."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from ...plumbing import progress

_BURST = 3
"""The number of calls in one turn. The first call pays for cold caches."""
_NAP, _NAPS = 0.004, 25


def _settle() -> None:
    """Wait until all threads are idle. ONNX Runtime's keep spinning after a call, and would slow the next."""
    for _ in range(_NAPS):
        start = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - start < _NAP / 4:
            return


def race(calls: Sequence[Callable[[], Any]], seconds: float = 1.0, most: int = 30) -> list[list[float]]:
    """Return each call's time in each of 3 to `most` rounds. Aim for about `seconds` in all for each call."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls:
        call()
    deadline = time.perf_counter() + seconds * len(calls)
    while len(times[0]) < 3 or (len(times[0]) < most and time.perf_counter() < deadline):
        progress.report(f"Timing {len(calls)} plans, round {len(times[0]) + 1}")
        for call, own in zip(calls, times, strict=True):
            _settle()
            burst = []
            for _ in range(_BURST):
                start = time.perf_counter()
                call()
                burst.append(time.perf_counter() - start)
                if burst[-1] > seconds:
                    break
            own.append(min(burst))
    return times


def typical(times: Sequence[float]) -> float:
    return statistics.median(times)
