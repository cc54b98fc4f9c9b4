"""The time to the first result from a compiled plan, beside ONNX Runtime with its own EPContext model."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.models import sample_inputs

from .child import agree, once, spread

DEVICE = "ORT:QNN"


def _session(model: Any, options: dict[str, str], entries: dict[str, str]) -> onnxruntime.InferenceSession:
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    settings = onnxruntime.SessionOptions()
    for entry in entries.items():
        settings.add_session_config_entry(*entry)
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == qnn.get_ep_name()]
    settings.add_provider_for_devices(devices[:1], options)
    return onnxruntime.InferenceSession(model, settings)


def _model(length: int) -> bytes:
    import onnx

    from partitioner.model.onnx.fix_inputs import fix_inputs
    from tools.models import fetch

    fix_inputs(model := onnx.load(fetch("minilm")), {"batch_size": 1, "sequence_length": length}, {})
    return model.SerializeToString()


def _build_ours(folder: Path, length: int) -> dict[str, str]:
    import partitioner
    from runtime.backends.ort import providers

    partitioner.partition(_model(length), [DEVICE, "ORT:CPU"]).compile().save(folder / "plan")
    return providers.find("QNN", {}, False).options


def _build_theirs(folder: Path, length: int, options: dict[str, str]) -> None:
    path = str(folder / "context.onnx")
    _session(_model(length), options, {"ep.context_enable": "1", "ep.context_file_path": path})


def _ours(folder: Path, inputs: dict[str, np.ndarray]) -> tuple[float, float, Any]:
    start = time.perf_counter()
    import partitioner

    compiled = partitioner.load(folder / "plan").compile()
    ready, result = time.perf_counter(), compiled(inputs)[0]
    return ready - start, time.perf_counter() - start, result


def _theirs(folder: Path, inputs: dict[str, np.ndarray], options: dict[str, str]) -> tuple[float, float, Any]:
    start = time.perf_counter()
    session = _session(folder / "context.onnx", options, {})
    ready, result = time.perf_counter(), session.run(None, inputs)[0]
    return ready - start, time.perf_counter() - start, result


def first_result() -> Iterator[list[str]]:
    yield [
        "Tokens",
        "Ready: ours",
        "ONNX Runtime's",
        "First result: ours",
        "ONNX Runtime's",
        "Ours over theirs",
    ]
    for length in (16, 64):
        with tempfile.TemporaryDirectory() as name:
            folder, inputs = Path(name), sample_inputs("minilm", length=length)
            options = once(_build_ours, folder, length)
            once(_build_theirs, folder, length, options)
            rounds = [(once(_ours, folder, inputs), once(_theirs, folder, inputs, options)) for _ in range(5)]
        agree(rounds[0][0][2], rounds[0][1][2], 2e-2)
        times = [[pair[side][which] for pair in rounds] for which in (0, 1) for side in (0, 1)]
        yield [str(length), *(f"{statistics.median(each):.2f} s" for each in times), spread(*times[2:])]
