"""Calls a function on a stream of items, several at a time, and keeps the results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    call: Callable[[Item, Event], Result], items: Iterable[Item], in_flight: int
) -> Generator[Result, None, None]:
    """Yield `call(item, stopped)` for each item, in order. The calls run on threads.

    At most `in_flight` items are taken and not yet yielded. `items` is read in the caller's thread. An
    error, of a call or of `items`, is raised after the results of all earlier items. However the iteration
    ends, `stopped` is set, so that calls can give up early, and no thread outlives it.
    """
    source = iter(items)
    pending: deque[Future[Result]] = deque()
    stopped = Event()
    pool = ThreadPoolExecutor(in_flight, thread_name_prefix="partitioner-map")
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            pending.append(pool.submit(call, item, stopped))
            while pending and (len(pending) == in_flight or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
