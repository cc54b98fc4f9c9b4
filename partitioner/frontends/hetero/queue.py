"""Replaces `openvino.AsyncInferQueue`, for our compiled models and for OpenVINO's."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import openvino as ov

from ...core.errors import OptionError
from .compiled import CompiledModel
from .request import InferRequest


class AsyncInferQueue:
    """Keeps several requests in flight. While one is on a device, the next can be on another.

    What a run or a callback raises is raised by the next call that waits, once, and the queue goes on.
    """

    def __new__(cls, model: Any, jobs: int = 0) -> Any:
        return super().__new__(cls) if isinstance(model, CompiledModel) else ov.AsyncInferQueue(model, jobs)

    def __init__(self, model: CompiledModel, jobs: int = 0) -> None:
        if not isinstance(jobs, int) or jobs < 0:
            raise OptionError(f"jobs is {jobs!r}. Give a whole number, or 0 for the model's own choice.")
        jobs = jobs or model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
        self._requests = [model.create_infer_request() for _ in range(jobs)]
        self.userdata: list[Any] = [None] * jobs
        self._idle = deque(range(jobs))
        self._errors: deque[BaseException] = deque()
        self._changed = threading.Condition()
        self._callback: Callable[[InferRequest, Any], Any] | None = None
        self._one_callback = threading.RLock()

    def set_callback(self, callback: Callable[[InferRequest, Any], Any]) -> None:
        """Set what is called with a request and its userdata, on the request's thread, one at a time."""
        self._callback = callback

    def start_async(self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False) -> None:
        """Wait for an idle request, and start it."""
        with self._changed:
            index = self.get_idle_request_id()
            self.userdata[index] = userdata
            self._requests[index]._start(inputs, share_inputs, partial(self._finish, index))
            self._idle.popleft()

    def get_idle_request_id(self) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._idle)
            self._raise()
            return self._idle[0]

    def is_ready(self) -> bool:
        with self._changed:
            self._raise()
            return bool(self._idle)

    def wait_all(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._idle) == len(self._requests))
            self._raise()

    def _finish(self, index: int, run: Callable[[], None]) -> None:
        try:
            run()
            if self._callback:
                with self._one_callback:
                    self._callback(self._requests[index], self.userdata[index])
        except BaseException as error:
            self._errors.append(error)
        with self._changed:
            self._idle.append(index)
            self._changed.notify_all()

    def _raise(self) -> None:
        if self._errors:
            raise self._errors.popleft()

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[InferRequest]:
        return iter(self._requests)

    def __getitem__(self, index: int) -> InferRequest:
        return self._requests[index]
