"""Reads ONNX Runtime's `SessionOptions` and `RunOptions`, and reports what a plan cannot honour."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from runtime.messages import captured_output, plain_words

from ...core.errors import warn
from ...model.onnx.types import value_type
from ...plumbing.text import listing
from .errors import not_offered
from .interface import Interface

PASSED_ON = (
    *("graph_optimization_level", "execution_mode", "execution_order", "use_deterministic_compute"),
    *("intra_op_num_threads", "inter_op_num_threads", "use_per_session_threads"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
)
"""The fields that each subgraph on ONNX Runtime gets."""
_NO_CPU = "session.disable_cpu_ep_fallback"
_ALWAYS_SO = ("session.record_ep_graph_assignment_info", "session.load_model_format")
_ABOUT_FILES = ("ep.context_", "session.optimized_model_", "session.save_", "session.use_ort_model_bytes_")
_RUN_ENTRIES = (
    *("disable_synchronize_execution_providers", "gpu_graph_id", "memory.enable_memory_arena_shrinkage"),
    *("qnn.htp_perf_mode", "qnn.htp_perf_mode_post_run", "qnn.lora_config", "qnn.perf_mode"),
    "qnn.rpc_control_latency",
)
"""The known entries of `RunOptions`, which cannot list its own."""
_INFO, _SILENT = 1, 4
_ENTRY_IN_LOG = re.compile(r"(?<=\s)([A-Za-z_][\w.-]*): ")
_borrowing = threading.Lock()


@dataclass(frozen=True)
class Wishes:
    """What a `SessionOptions` asks for."""

    for_subgraphs: dict[str, Any] = field(default_factory=dict)
    """The fields and the entries, as options of a device on ONNX Runtime."""
    shapes: dict[str, list[int | None]] = field(default_factory=dict)
    """The shapes of those inputs whose free dimensions are overridden."""
    providers: dict[str, dict[str, str]] = field(default_factory=dict)
    cpu_fallback: bool = True
    profile_prefix: str | None = None


def read_session_options(options: Any, interface: Interface) -> Wishes:
    """Return what `options` asks for. Warn of what will have no effect, and raise if results would differ.

    Python can read only its plain fields. The rest shows in how it makes ONNX Runtime open a tiny model.
    """
    if options is None:
        return Wishes()
    if not isinstance(options, ort.SessionOptions):
        raise TypeError(f"sess_options is a {type(options).__name__}. Give an onnxruntime.SessionOptions.")
    with _borrowing:
        probe, entries = _probed(options, interface)
        usual = ort.SessionOptions()
        fields = {
            name: getattr(options, name)
            for name in PASSED_ON
            if getattr(options, name, None) != getattr(usual, name, None)
        }
        prefix = options.profile_file_prefix if options.enable_profiling else None
        dropped = ["optimized_model_filepath"] if options.optimized_model_filepath else []
        if 0 <= options.log_severity_level <= _INFO:
            dropped.append("log_severity_level")
    dropped += [key for key in entries if key.startswith(_ABOUT_FILES) or "." not in key]
    if dropped:
        warn(
            f"The session options {listing(dropped, 12)} have no effect, since ONNX Runtime never sees the "
            "whole model. Use .plan to save or to explain it."
        )
    passed = {key: value for key, value in entries.items() if key not in (*dropped, *_ALWAYS_SO, _NO_CPU)}
    added = probe.get_provider_options()
    providers = (
        {name: added.get(name, {}) for name in probe.get_providers()} if options.has_providers() else {}
    )
    return Wishes(
        fields | passed, _overridden(interface, probe), providers, entries.get(_NO_CPU) != "1", prefix
    )


def _probed(options: Any, interface: Interface) -> tuple[Any, dict[str, str]]:
    """Return a native session that was opened with `options`, and their entries, whose keys its log shows."""
    harmless = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": _INFO}
    try:
        with _changed(options, harmless), captured_output() as log:
            probe = native.InferenceSession(options, interface.probing_model(), False, False)
            probe.initialize_session([], [], set())
            weights = probe.run(interface.weights, {}, None) if interface.weights else []
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise not_offered(
            f"sess_options cannot be applied to the parts of a model: {plain_words(error).rstrip('.')}. "
            "If it holds weights, put them into the model or its external files."
        ) from error
    if replaced := [name for name, array in zip(interface.weights, weights, strict=True) if array.size]:
        raise not_offered(
            f"sess_options replaces the weights {listing(replaced)}, which a plan cannot follow. "
            "Put the values into the model, and drop add_initializer()."
        )
    entries = {}
    for key in _ENTRY_IN_LOG.findall("\n".join(log)):
        with suppress(RuntimeError):  # It is some other word of the log.
            entries[key] = options.get_session_config_entry(key)
    return probe, entries


@contextmanager
def _changed(options: Any, fields: dict[str, Any]) -> Iterator[None]:
    """Set fields of the caller's options for a moment, since the object cannot be copied."""
    before = {name: getattr(options, name) for name in fields}
    try:
        for name, value in fields.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)


def _overridden(interface: Interface, probe: Any) -> dict[str, list[int | None]]:
    shapes = {}
    for declared, opened in zip(interface.inputs, probe.inputs_meta, strict=True):
        before = [d if isinstance(d, int) else None for d in value_type(declared.type).shape or ()]
        after = [d if isinstance(d, int) and d >= 0 else None for d in opened.shape]
        if len(before) == len(after) and before != after:
            shapes[declared.name] = after
    return shapes


def check_run_options(options: Any) -> None:
    """Warn of what a `RunOptions` asks for in vain."""
    dropped = ["enable_profiling"] if getattr(options, "enable_profiling", False) else []
    for key in _RUN_ENTRIES:
        with suppress(RuntimeError):
            options.get_run_config_entry(key)
            dropped.append(key)
    if dropped:
        warn(f"The run options {listing(dropped)} have no effect, since they do not reach the subgraphs.")
