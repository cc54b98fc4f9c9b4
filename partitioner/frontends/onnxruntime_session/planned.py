"""Defines the native session that runs a plan. ONNX Runtime's Python class calls it as it would its own."""

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from runtime.executor.context import Call
from runtime.executor.pool import Pool
from runtime.tensors import is_plain, owned

from ...compile.program import Abandoned
from ...core.errors import PartitionerError, RunError, warn
from ...model.onnx.types import value_type
from ...plumbing.text import listing, suggest
from ..plan import CompiledPlan
from .binding import PlannedBinding
from .errors import invalid, not_offered, translated
from .interface import Interface
from .options import check_run_options
from .profile import Profile
from .values import is_numeric, require_host, to_array, to_value


class AssignedNode(NamedTuple):
    name: str
    domain: str
    op_type: str


class AssignedSubgraph(NamedTuple):
    ep_name: str
    nodes: list[AssignedNode]

    def get_nodes(self) -> list[AssignedNode]:
        return self.nodes


class PlannedSession(native.InferenceSession):
    """A native session on the model that echoes its inputs, whose methods for running go to a plan."""

    def __init__(
        self,
        compiled: CompiledPlan,
        interface: Interface,
        constants: Mapping[str, Any],
        profile: Profile | None,
    ) -> None:
        self.compiled, self._session, self._state = compiled, compiled._session, compiled._state
        self.interface = interface = interface.as_planned(self._session)
        super().__init__(_idle_options(), interface.echoing_model(), False, False)
        self.initialize_session([], [], set())
        self._positions, self._constants = compiled._positions, constants
        self._overridable = [value.name for value in interface.overridable]
        self._checked_options: Any = None
        self._pool = Pool(thread_name_prefix="partitioner-call")  # Threads start on demand.
        self._profile, self._profile_start = profile, profile.start_ns if profile else 0
        self._write_profile = profile and weakref.finalize(self, profile.write)

    def run(self, output_names: Sequence[str], feed: dict[str, Any], options: Any = None) -> list[Any]:
        positions = self._checked_positions(output_names)
        try:
            values = self._session.signature.values(self._arrays(feed, options))
            if options is None and not self._profile:
                results = self._session.run(values, self._state)
            else:
                results = self._run_watched(values, options)
        except PartitionerError as error:
            raise translated(error) from error
        if len(set(positions)) < len(positions):
            return [owned(results[at]) for at in positions]
        return [results[at] for at in positions]

    def run_async(
        self,
        output_names: Sequence[str],
        feed: dict[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        options: Any = None,
    ) -> None:
        if not callable(callback):
            raise TypeError(
                f"callback is {callback!r:.60}. Give a function of results, user data and an error."
            )
        self._pool.submit(self._run_and_call, list(output_names), dict(feed), callback, user_data, options)

    def run_with_ort_values(self, feed: dict[str, Any], output_names: Sequence[str], options: Any) -> Any:
        results = native.OrtValueVector()
        for name, array in zip(output_names, self.run(output_names, feed, options), strict=True):
            results.push_back(to_value(name, array))
        return results

    def run_with_ortvaluevector(
        self,
        options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Sequence[Any],
    ) -> None:
        for name, device in zip(fetch_names, fetch_devices, strict=False):
            require_host(f"Output {name!r}", device)
        if len(feed_names) != len(feeds):
            raise invalid(f"There are {len(feed_names)} names for {len(feeds)} inputs. Give one for each.")
        if len(fetches):
            raise not_offered("fetches already holds values. Pass an empty vector, or use io_binding().")
        for value in self.run_with_ort_values(
            dict(zip(feed_names, feeds, strict=True)), fetch_names, options
        ):
            fetches.push_back(value)

    def new_binding(self) -> PlannedBinding:
        return PlannedBinding(self, *self._copying)

    def run_with_iobinding(self, binding: PlannedBinding, options: Any = None) -> None:
        binding.run(partial(self.run, options=options))

    def end_profiling(self) -> str:
        self._profile = None
        return (self._write_profile and self._write_profile()) or ""

    @property
    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def assignments(self, providers: Sequence[str]) -> list[AssignedSubgraph]:
        """Return the subgraphs of the latest call. `providers` has a name for each device of the plan."""
        plan = self.compiled.plan
        names = dict(zip((device.name for device in plan.devices), providers, strict=True))
        models: list[Any] = [
            part.model for each in [p.plan for p in self._session.programs] or [plan] for part in each.walk()
        ]
        nodes = {n.name: AssignedNode(n.name, n.domain, n.op_type) for model in models for n in model.nodes}
        return [
            AssignedSubgraph(names[each.device], [nodes[name] for name in each.nodes])
            for each in plan.subgraphs
        ]

    def set_ep_dynamic_options(self, options: dict[str, str]) -> None:
        super().set_ep_dynamic_options(options)  # This only checks them.
        warn(f"The dynamic options {listing(list(options))} have no effect. Give provider_options instead.")

    def set_tuning_results(self, results: list[Any], error_on_invalid: bool) -> None:
        if results:
            message = "The tuning results have no effect, since they do not reach the subgraphs."
            if error_on_invalid:
                raise not_offered(f"{message} Leave them out.")
            warn(message)

    @cached_property
    def _copying(self) -> tuple[Any, list[str]]:
        """The session that fills the outputs of bindings, and the outputs that it can fill."""
        types = {value.name: value_type(value.type) for value in self.interface.outputs}
        names = [
            name
            for name, known in types.items()
            if known.kind == "tensor" and (is_plain(known.dtype) or known.dtype == "bfloat16")
        ]
        session = native.InferenceSession(_idle_options(), self.interface.copying_model(names), False, False)
        session.initialize_session([], [], set())
        return session, names

    def _checked_positions(self, given: Sequence[str]) -> list[int]:
        names = list(given)
        if isinstance(given, str) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"output_names is {given!r:.60}. Give a list of names, or None for all outputs.")
        if not names:
            raise invalid("No output is asked for. Name or bind at least one.")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            name, known = error.args[0], list(self._positions)
            raise invalid(
                f"The model has no output {name!r}.{suggest(name, known)} It has {listing(known)}."
            ) from None

    def _arrays(self, feed: dict[str, Any], options: Any) -> dict[str, Any]:
        """Return the inputs as a plan takes them. ONNX Runtime converts all but tensors of numbers."""
        arrays, others = {}, {}
        for name, value in feed.items():
            if type(value) is np.ndarray and value.dtype.kind not in "OSU":
                arrays[name] = value
            elif isinstance(inner := getattr(value, "_ortvalue", value), native.OrtValue) and is_numeric(
                inner
            ):
                arrays[name] = to_array(inner)
            elif name not in self._session.signature.types:
                arrays[name] = value
            elif value is not None:
                others[name] = ort.OrtValue(value) if isinstance(value, native.OrtValue) else value
            elif self._session.signature.types[name].kind != "optional":
                raise RunError(f"Input {name!r} is None. Give a value for it.")
        # An adapter that is active in the run options gives inputs too, and shows only in this way.
        adapted = [name for name in self._overridable if name not in feed] if options is not None else []
        if names := [*others, *adapted]:
            echoed = zip(names, super().run(names, others, options), strict=True)
            arrays |= {name: value for name, value in echoed if value is not None}
        for name, fixed in self._constants.items():
            if name in arrays and not _equal(np.asarray(arrays.pop(name)), fixed):
                raise invalid(f"Input {name!r} is fixed to {fixed!r:.60}. Give that value, or do not fix it.")
        return arrays

    def _run_watched(self, values: list[Any], options: Any) -> list[Any]:
        if options is not None and options is not self._checked_options:
            if not isinstance(options, ort.RunOptions):
                raise TypeError(f"run_options is a {type(options).__name__}. Give an onnxruntime.RunOptions.")
            check_run_options(options)
            self._checked_options = options
        hook = partial(_step, options, profile := self._profile)
        try:
            if not profile:
                return self._session.run(values, self._state, hook)
            with profile.event("Session", "model_run"):
                return self._session.run(values, self._state, hook)
        except Abandoned:
            raise RunError(
                "The call was given up, since the terminate flag of its run options is set."
            ) from None

    def _run_and_call(
        self,
        names: list[str],
        feed: dict[str, Any],
        callback: Callable[..., None],
        user_data: Any,
        options: Any,
    ) -> None:
        try:
            results, failure = self.run(names, feed, options), ""
        except Exception as error:
            results, failure = [], str(error)
        try:
            callback(results, user_data, failure)
        except Exception:  # Nobody waits for this thread, so the error would be lost.
            sys.excepthook(*sys.exc_info())


def _step(options: Any, profile: Profile | None, call: Call) -> None:
    if options is not None and options.terminate:
        raise Abandoned
    if profile and call.kind == "subgraph":
        with profile.event("Node", f"step_{call.step}_kernel_time", op_name="Subgraph", provider=call.device):
            call.run()
    else:
        call.run()


def _equal(given: np.ndarray, fixed: Any) -> bool:
    wanted = np.asarray(fixed, given.dtype if given.dtype.kind == "f" else None)
    return np.array_equal(given.ravel(), wanted.ravel())


def _idle_options() -> Any:
    """Return the options of a session that computes nothing, and so needs no threads and no arena."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options
