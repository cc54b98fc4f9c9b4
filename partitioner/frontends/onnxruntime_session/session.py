"""Defines `InferenceSession`, which plans a model where ONNX Runtime's class would open it."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from ...core.errors import (
    DeviceError,
    ModelError,
    OptionError,
    PartitionerError,
    PinError,
    UnsupportedError,
    warn,
)
from ...plumbing.text import suggest
from ..api import partition
from ..arguments import mapping
from ..plan import Plan
from .errors import not_offered, translated
from .interface import Interface
from .options import Wishes, read_session_options
from .planned import AssignedSubgraph, PlannedSession
from .profile import Profile
from .providers import devices_for, providers_of, read_providers

PLANNING = tuple(inspect.signature(partition).parameters)[1:]
"""The names of the arguments that `partition()` takes after the model."""
_THEIRS = ("enable_fallback", "read_config_from_model", "disabled_optimizers")


class InferenceSession(ort.InferenceSession):
    """ONNX Runtime's `InferenceSession`, on a plan. docs/onnxruntime.md lists the differences.

    `providers` may also hold partitioner's device names. Further keywords go to `partition()`, and `devices=`
    takes the place of the providers.
    """

    _planning: dict[str, Any]
    _taken_over = False
    """Whether the devices come from outside the program, which then cannot change them."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not self._taken_over:
            self._planning = {name: kwargs.pop(name) for name in PLANNING if name in kwargs}
        for name in kwargs:
            if name not in _THEIRS:
                warn(f"The argument {name!r} of InferenceSession has no effect.{suggest(name, PLANNING)}")
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    @property
    def plan(self) -> Plan:
        """The plan that runs, after any fallback. If it goes by shape, this is that of the latest call."""
        return self._sess.compiled.plan

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Plan again for other providers. If that fails, the session stays as it was."""
        planning = {k: v for k, v in self._planning.items() if k != "devices" or self._taken_over}
        self._open(providers, provider_options, planning)

    def enable_fallback(self) -> None:
        """Warn that a call which fails is never repeated on the CPU."""
        warn("enable_fallback() has no effect. A call that fails on a device raises, and is not repeated.")

    def get_provider_graph_assignment_info(self) -> list[AssignedSubgraph]:
        """Return the subgraphs of `plan`, each with the name of its provider and its nodes."""
        return self._sess.assignments(self._providers)

    def _create_inference_session(
        self, providers: Any, provider_options: Any, disabled_optimizers: Any = None
    ) -> None:
        self._enable_fallback = False  # The base class would answer any error by planning for the CPU alone.
        if disabled_optimizers:
            warn("disabled_optimizers has no effect. Lower the graph_optimization_level instead.")
        if self._read_config_from_model:
            warn("The model's own session options have no effect. Give them as sess_options.")
        self._open(providers, provider_options, self._planning)

    def _open(self, providers: Any, provider_options: Any, planning: dict[str, Any]) -> None:
        source = self._model_path or self._model_bytes or b""
        if source[4:8] == b"ORTM" or (isinstance(source, str) and source.endswith(".ort")):
            raise not_offered(
                "A model in the .ort format cannot be split. Give the .onnx file that it came from."
            )
        try:
            interface = Interface.read(source)
            wishes = read_session_options(self._sess_options_initial, interface)
            asked = read_providers(providers, provider_options, wishes)
            profile = None if wishes.profile_prefix is None else Profile(wishes.profile_prefix)
            devices = devices_for(asked, planning.get("devices"), wishes)
            with profile.event("Session", "session_initialization") if profile else nullcontext():
                compiled = partition(source, **_arguments(planning, devices, wishes)).compile()
        except (DeviceError, OptionError, PinError):
            raise
        except PartitionerError as error:
            of_the_model = isinstance(error, ModelError | UnsupportedError)
            raise translated(error, _their_refusal(source) if of_the_model else None) from error
        self._planning = planning
        self._sess = session = PlannedSession(compiled, interface, planning.get("constants") or {}, profile)
        self._sess_options = self._sess_options_initial or ort.SessionOptions()
        self._provider_options = providers_of(compiled.plan, asked)
        self._providers = list(self._provider_options)
        self._describe(session)

    def _describe(self, session: PlannedSession) -> None:
        """Set what the base class answers about the model, without the echoing model's further ports."""
        interface = session.interface
        inputs, overridable = len(interface.inputs), len(interface.overridable)
        outputs = {value.name: value for value in session.outputs_meta}
        self._inputs_meta = session.inputs_meta[:inputs]
        self._overridable_initializers = session.inputs_meta[inputs : inputs + overridable]
        self._outputs_meta = [outputs[value.name] for value in interface.outputs]
        self._input_meminfos = session.input_meminfos[:inputs]
        cpu = next((each for each in ort.get_ep_devices() if each.ep_name == "CPUExecutionProvider"), None)
        self._input_epdevices = [cpu] * inputs
        self._output_meminfos = session.output_meminfos[: len(interface.outputs)]
        self._model_meta = session.model_meta


def _arguments(planning: Mapping[str, Any], devices: Any, wishes: Wishes) -> dict[str, Any]:
    shapes = {**wishes.shapes, **mapping("shapes", planning.get("shapes"), "{'input': [1, 576]}")}
    return {**planning, "devices": devices, "shapes": shapes}


def _their_refusal(source: str | bytes) -> Exception | None:
    """Return the error with which ONNX Runtime refuses a model, if it does."""
    options = ort.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = (
        4,
        ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    )
    try:
        native.InferenceSession(options, source, isinstance(source, str), False).initialize_session(
            [], [], set()
        )
    except Exception as error:  # ONNX Runtime's errors share no base class.
        return error
    return None


def _serving_plans(initialise: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """Wrap the constructor of `IOBinding`, which libraries such as Optimum call on a session directly."""

    @functools.wraps(initialise)
    def wrapped(binding: Any, session: Any) -> None:
        initialise(binding, session)
        if isinstance(session._sess, PlannedSession):
            binding._iobinding = session._sess.new_binding()

    return wrapped


ort.IOBinding.__init__ = _serving_plans(ort.IOBinding.__init__)
