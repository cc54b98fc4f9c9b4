"""A device's launch time, bandwidth and speed, from three tiny models."""

import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from runtime import Backend, Port, Refusal, Submodel, Tuning

from .. import progress
from ..devices import Target

_SIDE = 512
_measured: WeakKeyDictionary[Backend, dict[str, float]] = WeakKeyDictionary()


def quickest(call: Callable[[], Any], times: int) -> float:
    """Seconds. Noise only adds, so the least is the best estimate."""
    found = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        found.append(time.perf_counter() - start)
    return min(found)


def rates(target: Target) -> dict[str, float]:
    """Fields of `Costs`. Measured once in a process."""
    backend = target.backend
    if backend not in _measured:
        progress.report(f"Probing {target.name}")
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
    from onnx import TensorProto, helper, numpy_helper

    square = np.ones((side, side), np.float32)
    weights = [numpy_helper.from_array(square, "w")] if op == "MatMul" else []
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, square.shape) for name in "xy")
    node = helper.make_node(op, ["x", *(weight.name for weight in weights)], ["y"], "probe")
    graph = helper.make_graph([node], "probe", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    inputs, outputs = ((Port(name, "float32", square.shape),) for name in "xy")
    try:
        executable = backend.compile(Submodel("onnx", model, inputs, outputs), Tuning(chained=True))
    except Refusal:
        return None
    return quickest(lambda: executable.run([square]), 5)
