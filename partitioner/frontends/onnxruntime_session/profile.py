"""Records the times of calls and subgraphs, in the form of ONNX Runtime's profiles."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from ...plumbing.files import write_atomically

_MOST_EVENTS = 1_000_000
"""ONNX Runtime's own limit."""


class Profile:
    """A list of events, which any thread may add to."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._began = time.perf_counter_ns()
        self._path = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')}.json"
        self._events: list[dict[str, Any]] = []

    @contextmanager
    def event(self, category: str, name: str, **details: str) -> Iterator[None]:
        """Record the time of the enclosed work."""
        start = time.perf_counter_ns()
        yield
        times = {"ts": (start - self._began) // 1000, "dur": (time.perf_counter_ns() - start) // 1000}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        if len(self._events) < _MOST_EVENTS:
            self._events.append({"cat": category, "name": name, "ph": "X", **place, **times, "args": details})

    def write(self) -> str:
        """Write the events, and return the path of their file."""
        write_atomically(self._path, json.dumps(self._events))
        return self._path
