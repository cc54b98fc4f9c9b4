"""Replaces `openvino.InferRequest` with an adapter over a session."""

from __future__ import annotations

import datetime
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import numpy as np
import openvino as ov

from runtime.executor.context import Call
from runtime.executor.program import StepHook

from ...compile.program import Abandoned
from ...core.errors import InputError, RunError
from ...session import Session, Span
from .ports import Ports, Results
from .state import VariableState
from .tensors import Slot


class InferRequest:
    """A request has its own tensors and variables, and makes one run at a time."""

    def __init__(self, compiled: Any, session: Session, ports: Ports) -> None:
        self._compiled, self._session, self._ports = compiled, session, ports
        self._inputs = [Slot(port) for port in ports.inputs.ports]
        self._outputs = [Slot(port) for port in ports.outputs.ports]
        self._state = session.new_state()
        self._counting = _counts(session)
        self._counters: list[ov.ProfilingInfo] = []
        self._busy, self._cancelled = threading.Lock(), threading.Event()
        self._starting = threading.Lock()
        self._pending: Future[None] | None = None
        self._callback: Callable[[Any], Any] | None = None
        self.userdata: Any = None
        self.latency = 0.0
        """The time of the last run, in milliseconds."""

    def infer(
        self,
        inputs: Any = None,
        share_inputs: bool = False,
        share_outputs: bool = False,
        *,
        decode_strings: bool = True,
    ) -> Results:
        self._begin(inputs, share_inputs)
        try:
            self._run(None)
            return Results(
                self._ports.outputs, [slot.result(share_outputs, decode_strings) for slot in self._outputs]
            )
        finally:
            self._busy.release()

    def start_async(self, inputs: Any = None, userdata: Any = None, share_inputs: bool = False) -> None:
        if userdata is not None and self._callback and not self._busy.locked():
            self.userdata = userdata
        self._start(inputs, share_inputs, lambda run: run())

    def _start(self, inputs: Any, share: bool, driver: Callable[[Callable[[], None]], None]) -> None:
        """Take the inputs, and have `driver` make the run on this request's thread."""
        self._begin(inputs, share)
        with self._starting:  # The callback may start the next run before `submit` has returned.
            self._pending = self._worker.submit(driver, self._run_then_call)

    def set_callback(self, callback: Callable[[Any], Any], userdata: Any) -> None:
        self._callback, self.userdata = callback, userdata

    def wait(self) -> None:
        """Wait until the run and its callback have ended, and raise what either raised."""
        while pending := self._pending:
            pending.result()
            if pending is self._pending:  # Else the callback has started another run.
                return

    def wait_for(self, timeout: int) -> bool:
        """Wait for at most `timeout` milliseconds, and tell whether the run has ended."""
        if not (pending := self._pending) or not wait([pending], timeout / 1000).done:
            return False
        pending.result()
        return True

    def cancel(self) -> None:
        """Stop a run after the subgraph that it is in. `wait` then raises."""
        self._cancelled.set()

    @cached_property
    def _worker(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, thread_name_prefix="partitioner-request")

    def _begin(self, inputs: Any, share: bool) -> None:
        if not self._busy.acquire(blocking=False):
            raise RunError("Infer Request is busy. Wait for it, or make another with create_infer_request().")
        try:
            self._cancelled.clear()
            for key, value in self._keyed(inputs):
                self._inputs[self._ports.inputs.position(key)].give(value, share)
        except BaseException:
            self._busy.release()
            raise

    def _keyed(self, inputs: Any) -> Any:
        if inputs is None or isinstance(inputs, Mapping):
            return inputs.items() if inputs else ()
        if isinstance(inputs, list | tuple):
            whole = len(self._inputs) == 1 and inputs and not hasattr(inputs[0], "shape")
            if whole and len(inputs) == 1 and self._ports.inputs.ports[0].partial_shape.rank.is_static:
                whole = np.ndim(inputs) == len(self._ports.inputs.ports[0].partial_shape)
            return [(0, inputs)] if whole else enumerate(inputs)
        return [(None, inputs)]

    def _run(self, hook: StepHook | None) -> None:
        values = self._session.with_defaults([slot.array for slot in self._inputs])
        start = time.perf_counter()
        if self._counting:
            results, spans = self._session.profile(values, self._state, hook)
            self._counters = [info for span in spans if not span.transfer for info in _counters(span)]
            self._counting = _counts(self._session)
        else:
            results = self._session.run(values, self._state, hook)
        self.latency = (time.perf_counter() - start) * 1000
        for slot, array in zip(self._outputs, results, strict=False):
            slot.hold(array)

    def _run_then_call(self) -> None:
        def unless_cancelled(call: Call) -> None:
            if self._cancelled.is_set():
                raise Abandoned
            call.run()

        try:
            self._run(unless_cancelled)
        except Abandoned:
            raise RunError("Infer Request was canceled.") from None
        finally:
            self._busy.release()
        if self._callback:
            self._callback(self.userdata)

    def get_profiling_info(self) -> list[ov.ProfilingInfo]:
        """Return the last run's counters, which are empty unless it was compiled with `PERF_COUNT`."""
        return list(self._counters)

    def query_state(self) -> list[VariableState]:
        return [VariableState(self._state, name) for name in self._state.names]

    def reset_state(self) -> None:
        self._state.reset()

    def get_tensor(self, name: Any = None, *, port: Any = None) -> ov.Tensor:
        return self._slot(port if name is None else name).tensor

    def get_input_tensor(self, index: int | None = None) -> ov.Tensor:
        return self._inputs[self._ports.inputs.position(index)].tensor

    def get_output_tensor(self, index: int | None = None) -> ov.Tensor:
        return self._outputs[self._ports.outputs.position(index)].tensor

    def set_tensor(self, name: Any = None, tensor: Any = None, *, port: Any = None) -> None:
        slot = self._slot(port if name is None else name)
        slot.set_tensor(tensor, is_output=slot in self._outputs)

    def set_tensors(self, inputs: Any, tensors: list[ov.Tensor] | None = None) -> None:
        """Set tensors from a dict, or set one input from the tensors of its batch."""
        if tensors is not None:
            self._inputs[self._ports.inputs.position(inputs)].set_batch(tensors)
            return
        for key, tensor in inputs.items():
            self.set_tensor(key, tensor)

    def set_input_tensor(self, index: Any = None, tensor: Any = None) -> None:
        index, tensor = (None, index) if tensor is None else (index, tensor)
        self._inputs[self._ports.inputs.position(index)].set_tensor(tensor)

    def set_output_tensor(self, index: Any = None, tensor: Any = None) -> None:
        index, tensor = (None, index) if tensor is None else (index, tensor)
        self._outputs[self._ports.outputs.position(index)].set_tensor(tensor, is_output=True)

    def set_input_tensors(self, inputs: Any, tensors: list[ov.Tensor] | None = None) -> None:
        if isinstance(inputs, Mapping):
            for index, tensor in inputs.items():
                self.set_input_tensor(index, tensor)
        else:
            index, tensors = (None, inputs) if tensors is None else (inputs, tensors)
            self._inputs[self._ports.inputs.position(index)].set_batch(tensors)

    def set_output_tensors(self, outputs: Mapping[int, ov.Tensor]) -> None:
        if not isinstance(outputs, Mapping):
            raise TypeError(f"Output tensors go in a dict by position, not in a {type(outputs).__name__}.")
        for index, tensor in outputs.items():
            self._outputs[self._ports.outputs.position(index)].set_tensor(tensor, is_output=True)

    def _slot(self, key: Any) -> Slot:
        for side, slots in ((self._ports.inputs, self._inputs), (self._ports.outputs, self._outputs)):
            if (position := side.find(key)) is not None:
                return slots[position]
        raise InputError(
            f"The model has no input or output {key!r}. Use a name or a port of the compiled model."
        )

    def get_compiled_model(self) -> Any:
        return self._compiled

    @property
    def results(self) -> Results:
        return Results(self._ports.outputs, [slot.result(False, True) for slot in self._outputs])

    profiling_info = property(get_profiling_info)
    input_tensors = property(lambda self: [slot.tensor for slot in self._inputs])
    output_tensors = property(lambda self: [slot.tensor for slot in self._outputs])
    model_inputs = property(lambda self: list(self._ports.inputs.ports))
    model_outputs = property(lambda self: list(self._ports.outputs.ports))


def _counts(session: Session) -> bool:
    """Tell whether a device times its nodes. That is assumed while a plan by shape has compiled nothing."""
    steps = [step for each in session.programs for step in each.program.schedule.steps]
    return not session.programs or any(getattr(step.executable, "counting", False) for step in steps)


def _counters(span: Span) -> list[ov.ProfilingInfo]:
    """Return OpenVINO's records of a step, or one for the whole of a step that another runtime ran."""
    found = span.counters
    if found is None:
        found = [whole := ov.ProfilingInfo()]
        whole.status, whole.node_name, whole.node_type = ov.ProfilingInfo.EXECUTED, "all", "Subgraph"
        whole.real_time = whole.cpu_time = datetime.timedelta(seconds=span.end - span.start)
    for info in found:
        info.node_name = f"subgraph{span.step}: {info.node_name}"
    return found
