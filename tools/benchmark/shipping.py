"""The time to the first result from a compiled plan, beside ONNX Runtime with its own EPContext model."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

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


def _model() -> Any:
    import onnx

    from partitioner.model.onnx.fix_inputs import fix_inputs
    from tools.models import fetch

    fix_inputs(model := onnx.load(fetch("minilm")), {"batch_size": 1, "sequence_length": 64}, {})
    return model


def _build_ours(folder: Path) -> dict[str, str]:
    import partitioner
    from runtime.backends.ort import providers

    partitioner.partition(_model(), [DEVICE, "ORT:CPU"]).compile().save(folder / "plan")
    (folder / "original").write_bytes(_model().SerializeToString())
    (folder / "rewritten").write_bytes(partitioner.adapt(_model(), DEVICE).SerializeToString())
    return providers.find("QNN", {}, False).options


def _build_theirs(model: Path, options: dict[str, str]) -> None:
    _session(model, options, {"ep.context_enable": "1", "ep.context_file_path": f"{model}.onnx"})


def _ours(folder: Path, inputs: dict[str, np.ndarray]) -> tuple[float, float, float, Any]:
    start = time.perf_counter()
    import onnx  # noqa: F401

    from partitioner import load

    imported, compiled = time.perf_counter(), load(folder / "plan").compile()
    ready, result = time.perf_counter(), compiled(inputs)[0]
    return imported - start, ready - imported, time.perf_counter() - ready, result


def _theirs(
    model: Path, inputs: dict[str, np.ndarray], options: dict[str, str]
) -> tuple[float, float, float, Any]:
    start = time.perf_counter()
    session = _session(f"{model}.onnx", options, {})
    ready, result = time.perf_counter(), session.run(None, inputs)[0]
    return 0.0, ready - start, time.perf_counter() - ready, result


def first_result() -> Iterator[list[str]]:
    from tools.models import sample_inputs

    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), sample_inputs("minilm")
        options, models = once(_build_ours, folder), [folder / "rewritten", folder / "original"]
        for model in models:
            once(_build_theirs, model, options)
        rounds = [
            [once(_ours, folder, inputs), *(once(_theirs, model, inputs, options) for model in models)]
            for _ in range(5)
        ]
    ours, *peers = zip(*rounds, strict=True)

    def medians(runs: Any) -> list[str]:
        return [f"{statistics.median(run[at] for run in runs):.2f} s" for at in range(3)]

    yield ["Side", "Further imports", "Loading", "First run", "Ours over it", "Without imports"]
    yield ["The compiled plan", *medians(ours), "", ""]
    for model, runs in zip(models, peers, strict=True):
        agree(ours[0][3], runs[0][3], 2e-2)
        ratios = (spread([sum(run[at:3]) for run in ours], [sum(run[:3]) for run in runs]) for at in (0, 1))
        yield [f"ONNX Runtime, the {model.name} model", *medians(runs), *ratios]
