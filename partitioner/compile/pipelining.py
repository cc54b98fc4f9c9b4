"""Runs many items at once, with each device working on another one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from runtime.executor.context import Call
from runtime.executor.program import StepHook
from runtime.executor.stream import Item, Result, ordered_map

from .program import Abandoned


def pipelined(
    call: Callable[[Item, StepHook], Result],
    items: Iterable[Item],
    in_flight: int,
    device_locks: Mapping[str, threading.Lock],
) -> Iterator[Result]:
    """Yield `call(item, hook)` for each item, in order.

    Each device works on one item at a time, as its budget assumes. It has a thread of its own, which goes
    from item to item without sleeping. If the items took turns on their own threads, the system would
    often wake one on a core that is busy.
    """
    workers = {device: ThreadPoolExecutor(1, "partitioner-stage") for device in device_locks}

    def in_turn(stopped: threading.Event, step: Call) -> None:
        with device_locks[step.device]:
            if stopped.is_set():
                raise Abandoned
            step.run()

    def hook(stopped: threading.Event, step: Call) -> None:
        if step.kind == "subgraph":
            workers[step.device].submit(in_turn, stopped, step).result()
        else:
            step.run()

    try:
        yield from ordered_map(lambda item, stopped: call(item, partial(hook, stopped)), items, in_flight)
    finally:
        for worker in workers.values():
            worker.shutdown()
