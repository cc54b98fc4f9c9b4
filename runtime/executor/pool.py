"""Defines a pool of threads that also serves threads which outlive the program's main thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Pool(ThreadPoolExecutor):
    """Does the work on the caller's thread once the main thread has ended, when Python closes all pools."""

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        try:
            return super().submit(work, *arguments, **keywords)
        except RuntimeError as error:
            if "after interpreter shutdown" not in str(error):
                raise
        future: Future[Any] = Future()
        try:
            future.set_result(work(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future
