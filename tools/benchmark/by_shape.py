"""What planning by shape costs in each call, for each new shape, and in memory."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import partitioner
from partitioner import Device
from partitioner.plumbing.text import duration
from tools.models import fetch, sample_inputs

from .child import agree, once, status, timed
from .speed import dense


def _devices(backend: str) -> list[Any]:
    return [Device("static", backend, static_shapes=True), "ORT:CPU"]


def _each_call(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    for _ in range(500):
        call()
    return (time.perf_counter() - start) / 500


def _calls(backend: str) -> list[str]:
    model, full = dense(2, "n", 16), np.ones((8, 16), np.float32)
    fixed, by_shape, bucketed = (
        partitioner.partition(model, _devices(backend), **arguments).compile()
        for arguments in ({"shapes": {"n": 8}}, {}, {"buckets": {"n": [8]}})
    )
    agree(by_shape(full)[0], fixed(full)[0])
    agree(bucketed(full[:5])[0], fixed(full)[0][:5])
    calls = [
        partial(fixed, full),
        partial(by_shape, full),
        partial(bucketed, full),
        partial(bucketed, full[:5]),
    ]
    base, *others = zip(*([_each_call(call) for call in calls] for _ in range(25)), strict=True)
    more = [statistics.median(np.subtract(own, base)) * 1e6 for own in others]
    return [duration(statistics.median(base)), *(f"{each:+.1f} us" for each in more)]


def calls() -> Iterator[list[str]]:
    yield ["Backend", "Fixed plan", "Known shape", "A bucket's own size", "Padded and cut back"]
    for backend in ("ORT:CPU", "OV:CPU"):
        yield [backend, *once(_calls, backend)]


def _many_shapes(backend: str) -> list[str]:
    compiled, seen = partitioner.partition(dense(4, "n", 64), _devices(backend)).compile(), []
    for done, rows in enumerate(np.random.default_rng(0).permutation(1000) + 1, 1):
        compiled(np.ones((rows, 64), np.float32))
        seen += [f"{status('VmRSS') / 1e6:.0f} MB"] * (done in (100, 500, 1000))
    return seen


def _minilm(backend: str) -> list[str]:
    compiled, sizes, seconds = partitioner.partition(fetch("minilm"), _devices(backend)).compile(), [], []
    for length in range(5, 13):
        call = partial(compiled, sample_inputs("minilm", length=length))
        seconds.append(timed(call)[0] - timed(call)[0])
        sizes.append(status("RssAnon"))
    return [duration(statistics.median(seconds[1:])), f"{(sizes[-1] - sizes[1]) / 6e6:.0f} MB"]


def memory() -> Iterator[list[str]]:
    yield ["Backend", "After 100 shapes", "500", "1,000", "MiniLM: time for a new shape", "Memory for each"]
    for backend in ("ORT:CPU", "OV:CPU"):
        yield [backend, *once(_many_shapes, backend), *once(_minilm, backend)]
