"""Runs jobs one after another on a thread that exists only while there are some."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable

from ..plumbing import progress


class Background:
    """A bounded queue of jobs. When the program ends, the job at work is finished and the others are not."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._jobs: dict[Hashable, Callable[[], object]] = {}

    def add(self, key: Hashable, make_job: Callable[[], Callable[[], object]]) -> None:
        """Queue the job that `make_job` returns, unless one with this key waits or the queue is full."""
        with self._lock:
            if key not in self._jobs and len(self._jobs) < self._most:
                self._jobs[key] = make_job()
                if len(self._jobs) == 1:
                    threading.Thread(target=self._work, name="partitioner-compile").start()

    def _work(self) -> None:
        more = True
        with progress.listening(lambda *report: None):  # The terminal belongs to the caller.
            while more and threading.main_thread().is_alive():
                with self._lock:
                    key, job = next(iter(self._jobs.items()))
                job()
                with self._lock:
                    del self._jobs[key]
                    more = bool(self._jobs)
