"""Runs a backend in a Ray actor. Ray does all scheduling, transport, restarts and retries."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ray

from ..contract import Backend, Capabilities, CompileOptions, Refusal, Submodel, Unavailable
from ..tensors import owned
from .cluster import describe, shortage
from .host import DeviceActor
from .packing import pack

RETRIES = 3
"""The retries of a call that loses its actor. An input that crashes the device must not do so for ever."""
START_SECONDS = 60.0
"""The time that an actor may wait for resources that others hold."""
GRACE_SECONDS = 10.0
"""The time that a call waits for a lost Ray node to be replaced."""

_keys = itertools.count()
_opening = threading.Lock()
_open: weakref.WeakValueDictionary[str, RayBackend] = weakref.WeakValueDictionary()


def open_actor(
    device: str,
    backend: str,
    options: Mapping[str, Any],
    allow_low_precision: bool,
    resources: Mapping[str, float],
) -> RayBackend:
    """Return the device's actor on the cluster that this process has joined, or raise `Unavailable`.

    Plans that name the same device share its actor, which holds the resources and ends with its last user.
    """
    context = ray.get_runtime_context()
    key = repr(
        (context.gcs_address, context.get_job_id(), device, backend, options, allow_low_precision, resources)
    )
    with _opening:
        if (found := _open.get(key)) is None:
            found = _open[key] = RayBackend(device, backend, options, allow_low_precision, resources)
    return found


class RayBackend(Backend):
    """A `Backend` whose executables leave values with Ray, and wait only for those that the host needs."""

    def __init__(
        self,
        device: str,
        backend: str,
        options: Mapping[str, Any],
        allow_low_precision: bool,
        resources: Mapping[str, float],
    ) -> None:
        if lacking := shortage({device: resources}):
            raise Unavailable(lacking)
        self.device, self.resources = device, dict(resources)
        custom = dict(resources)
        self.actor = (
            ray.remote(DeviceActor)
            .options(
                num_cpus=custom.pop("CPU", 0),
                num_gpus=custom.pop("GPU", 0),
                memory=custom.pop("memory", None),
                resources=custom,
                max_restarts=-1,
                max_task_retries=RETRIES,
                # A call that waits for another device's value must not hold up the ones behind it.
                max_concurrency=2,
            )
            .remote(device, backend, dict(options), allow_low_precision)
        )
        self._started = self.actor.capabilities.remote()

    @cached_property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        """The capabilities of the actor's backend. Reading them waits for the actor to start."""
        if not ray.wait([self._started], timeout=START_SECONDS)[0]:
            raise Unavailable(
                f"its actor did not start in {START_SECONDS:g} s. It needs {describe(self.resources)}, "
                f"and the cluster has free: {describe(ray.available_resources())}"
            )
        try:
            return ray.get(self._started)
        except ray.exceptions.RayError as error:
            raise Unavailable(f"on its Ray worker, {_cause(error)}") from error

    def query(self, submodel: Submodel) -> None:
        self._finish(self.actor.query.remote(pack(submodel)))

    def compile(self, submodel: Submodel, options: CompileOptions) -> RayExecutable:
        key, packed, compile_options = next(_keys), pack(submodel), replace(options, export=False)
        self._finish(self.actor.compile.remote(key, packed, compile_options))
        executable = RayExecutable(self, key, len(submodel.outputs), (packed, compile_options))
        weakref.finalize(executable, self._drop, key).atexit = False
        return executable

    def _finish(self, call: Any) -> None:
        self.capabilities  # noqa: B018 - an actor that never starts is an error, not a wait
        try:
            _get(call, [self])
        except ray.exceptions.RayError as error:
            cause = _cause(error)
            if isinstance(cause, Refusal):
                raise cause from None
            short = isinstance(cause, MemoryError | ray.exceptions.OutOfMemoryError)
            raise Refusal(f"on its Ray worker, {cause}", out_of_memory=short) from error

    def _drop(self, key: int) -> None:
        if ray.is_initialized():
            with suppress(Exception):  # The handle may be of a cluster that is gone.
                self.actor.drop.remote(key)


@dataclass(eq=False)
class RayExecutable:
    """A submodel compiled in an actor. After a restart it is compiled anew from `again`, or calls fail."""

    backend: RayBackend
    key: int
    outputs: int
    again: tuple[Any, CompileOptions] | None

    memory = "ray"

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self.run_keeping(inputs, ())

    def run_keeping(self, inputs: Sequence[Any], keep: Collection[int]) -> list[Any]:
        earlier = [value for value in inputs if isinstance(value, Remote)]
        hosts = tuple(dict.fromkeys([self.backend, *(host for value in earlier for host in value.hosts)]))
        call = self.backend.actor.run.options(
            num_returns=self.outputs, max_task_retries=RETRIES if self.again else 0
        )
        made = call.remote(
            self.key, self.again, *(v.reference if isinstance(v, Remote) else v for v in inputs)
        )
        remotes = [Remote(reference, hosts) for reference in ([made] if self.outputs == 1 else made)]
        return [remote if position in keep else remote.fetch() for position, remote in enumerate(remotes)]


@dataclass(frozen=True, eq=False)
class Remote:
    """A value that an actor computes or has computed. `hosts` are all the actors that it depends on."""

    reference: Any
    hosts: tuple[RayBackend, ...]

    def fetch(self) -> Any:
        """Wait for the value, and return a copy that belongs to the caller."""
        try:
            return owned(_get(self.reference, self.hosts))
        except ray.exceptions.RayError as error:
            raise RuntimeError(str(_cause(error))) from error


def _get(reference: Any, hosts: Sequence[RayBackend]) -> Any:
    """Wait for a value, but not for ever, as Ray would to restart an actor whose only node is gone."""
    possible = time.monotonic()
    while True:
        with suppress(ray.exceptions.GetTimeoutError):
            return ray.get(reference, timeout=1)
        if not (lacking := shortage({host.device: host.resources for host in hosts})):
            possible = time.monotonic()
        elif time.monotonic() - possible > GRACE_SECONDS:
            raise Unavailable(lacking)


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return error
