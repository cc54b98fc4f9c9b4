"""Compiling a plan into one Ray actor for each device."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

from runtime import Backend, Submodel, Tuning, Unavailable

from ..devices import Target
from ..devices.names import canonical, qualified
from ..errors import DeviceError
from ..plan import ControlStep, Plan
from .build import Builder
from .built import Built


def connect(address: str | None) -> None:
    """Join a Ray cluster, or start a local one. Raises `DeviceError`."""
    try:
        from runtime import ray_cluster

        ray_cluster.connect(address)
    except ImportError as error:
        raise DeviceError(f"Ray is not installed ({error}). Install this package's extra 'ray'.") from None
    except Unavailable as error:
        raise DeviceError(f"{str(error).rstrip('.')}. Check the address, or give none.") from error


def build_on_ray(plan: Plan, address: str | None) -> Built:
    connect(address)
    from runtime.ray_backend import open_actor
    from runtime.ray_cluster import shortage

    problem, stateful = plan.problem, bool(plan.problem.source.graph.states)

    @cache
    def backend_of(target: Target) -> Any:
        real = (
            qualified(canonical(target.device.backend))
            if target.standing_in and target.resources
            else target.backend_name
        )
        actor = open_actor(target.name, real, target.options, target.own_defaults, target.resources)
        return _Unrepeated(actor) if stateful else actor

    try:
        used = {subgraph.device: problem.target(subgraph.device).resources for subgraph in plan.subgraphs}
        if lacking := shortage(used):
            raise Unavailable(lacking)
        return Builder(backend_of).build(_without_cache(plan))
    except Unavailable as error:
        raise DeviceError(
            f"The plan cannot run on this Ray cluster: {str(error).rstrip('.')}. "
            "Add a node that has what is missing, or change the devices' resources."
        ) from error


def _without_cache(plan: Plan) -> Plan:
    """Blobs are for this machine, and a worker may be another."""
    steps = [
        replace(step, bodies={name: _without_cache(body) for name, body in step.bodies.items()})
        if isinstance(step, ControlStep)
        else step
        for step in plan.steps
    ]
    return replace(plan, steps=tuple(steps), problem=replace(plan.problem, cache=None))


class _Unrepeated:
    """An actor whose calls are not made again after it is lost."""

    def __init__(self, actor: Backend) -> None:
        self._actor = actor

    def compile(self, submodel: Submodel, tuning: Tuning) -> Any:
        executable: Any = self._actor.compile(submodel, tuning)
        executable.again = None
        return executable
