"""Measures a device's launch time, bandwidth and speed with three tiny models."""

import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from runtime import Backend, CompileOptions, Refusal

from ...model.formats import one_node
from ...plumbing import progress

_SIDE = 512
_measured: WeakKeyDictionary[Backend, dict[str, float]] = WeakKeyDictionary()


def quickest(call: Callable[[], Any], times: int) -> float:
    """Return the shortest time of some calls, in seconds. Since noise only adds, it is the best estimate."""
    found = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        found.append(time.perf_counter() - start)
    return min(found)


def rates(backend: Backend) -> dict[str, float]:
    """Return a backend's rates, named as the fields of `Costs`. Each backend is measured only once."""
    if backend not in _measured:
        progress.report(f"Probing {backend.capabilities.name}")
        launch = _seconds(backend, "Relu", 1) or 1e-4
        moved = max((_seconds(backend, "Relu", _SIDE) or 0.0) - launch, 1e-5)
        computed = max((_seconds(backend, "MatMul", _SIDE) or 0.0) - launch - moved, moved)
        _measured[backend] = {
            "launch": launch,
            "bandwidth": 2 * 4 * _SIDE**2 / moved,
            "flops": 2 * _SIDE**3 / computed,
            "node": 1e-6,
        }
    return _measured[backend]


def _seconds(backend: Backend, op: str, side: int) -> float | None:
    square = np.ones((side, side), np.float32)
    try:
        executable = backend.compile(one_node(op, square), CompileOptions(chained=True))
    except Refusal:
        return None
    return quickest(lambda: executable.run([square]), 5)
