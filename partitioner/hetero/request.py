"""`openvino.InferRequest`, over a plan."""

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

from runtime.executor import Around
from runtime.lane import Call

from ..errors import InputError, RunError
from ..execution.built import Abandoned, Built
from .ports import Ports, Results
from .state import Variables, VariableState
from .tensors import Slot


class InferRequest:
    """Its own tensors and variables. One run at a time."""

    def __init__(self, compiled: Any, built: Built, ports: Ports) -> None:
        self._compiled, self._built, self._ports = compiled, built, ports
        self._inputs = [Slot(port) for port in ports.inputs.ports]
        self._outputs = [Slot(port) for port in ports.outputs.ports]
        source = built.plan.problem.source
        self._variables = Variables(source)
        shown = source.graph.given_inputs
        self._defaults = [
            (at, source.constant(value)) for at, value in enumerate(shown) if source.has_default(value)
        ]
        self._counting = any(
            getattr(step.executable, "counting", False) for step in built.program.schedule.steps
        )
        self._counters: list[ov.ProfilingInfo] = []
        self._busy, self._cancelled = threading.Lock(), threading.Event()
        self._starting = threading.Lock()
        self._pending: Future[None] | None = None
        self._callback: Callable[[Any], Any] | None = None
        self.userdata: Any = None
        self.latency = 0.0
        """Of the last run, in milliseconds."""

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
        """`driver` makes the run, on this request's thread."""
        self._begin(inputs, share)
        with self._starting:  # The callback may start the next run before `submit` has returned.
            self._pending = self._worker.submit(driver, self._run_then_call)

    def set_callback(self, callback: Callable[[Any], Any], userdata: Any) -> None:
        self._callback, self.userdata = callback, userdata

    def wait(self) -> None:
        """Until the run and its callback have ended. Raises what either raised."""
        while pending := self._pending:
            pending.result()
            if pending is self._pending:  # Else the callback has started another run.
                return

    def wait_for(self, timeout: int) -> bool:
        """As `wait`, for at most `timeout` milliseconds. Whether it has ended."""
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

    def _run(self, around: Around | None) -> None:
        values = [slot.array for slot in self._inputs]
        for position, default in self._defaults:
            values.insert(position, default)
        start = time.perf_counter()
        results = self._built.run(
            [*values, *self._variables.values], self._counted(around) if self._counting else around
        )
        self.latency = (time.perf_counter() - start) * 1000
        self._variables.values = results[len(self._outputs) :]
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

    def _counted(self, around: Around | None) -> Around:
        self._counters = []

        def counting(call: Call) -> None:
            start = time.perf_counter()
            around(call) if around else call.run()
            if call.kind == "subgraph":
                executable: Any = self._built.program.schedule.steps[call.step].executable
                found = executable.counters() if hasattr(executable, "counters") else [_whole(start)]
                for info in found:
                    info.node_name = f"subgraph{call.step}: {info.node_name}"
                self._counters += found

        return counting

    def get_profiling_info(self) -> list[ov.ProfilingInfo]:
        """Of the last run. Empty unless the model was compiled with `PERF_COUNT`."""
        return list(self._counters)

    def query_state(self) -> list[VariableState]:
        return self._variables.views()

    def reset_state(self) -> None:
        self._variables.values = list(self._variables.initial)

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
        """A dict of tensors, or one input and the tensors of its batch."""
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
        for index, tensor in outputs.items():
            self.set_output_tensor(index, tensor)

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


def _whole(start: float) -> ov.ProfilingInfo:
    """For a step that OpenVINO did not run."""
    info = ov.ProfilingInfo()
    info.status, info.node_name, info.node_type = ov.ProfilingInfo.EXECUTED, "all", "Subgraph"
    info.real_time = info.cpu_time = datetime.timedelta(seconds=time.perf_counter() - start)
    return info
