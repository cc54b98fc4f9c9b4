"""Joins a Ray cluster or starts a private one, and checks its resources."""

import ipaddress
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants, utils

from ..contract import Unavailable

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system: listen on loopback only.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # An actor that names no GPU still sees this machine's.
}
_joined: dict[str, str] = {}
"""Maps each cluster's own address to the address by which it was reached."""


@contextmanager
def privately() -> Iterator[None]:
    """Make the Ray nodes that start in this block listen on loopback and contact no other machine.

    Ray's API server asks cloud metadata addresses who hosts it, even with the dashboard and the usage
    statistics off, and has no switch. Actors do not need it, so it is not started.
    """
    before = {key: os.environ[key] for key in _PRIVATE if key in os.environ}
    os.environ.update(_PRIVATE)
    try:
        with (
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None),
        ):
            yield
    finally:
        for key in _PRIVATE:
            del os.environ[key]
        os.environ.update(before)


def connect(address: str | None = None) -> None:
    """Join the cluster at `address`. With none, use the Ray that is running, or else start a local one.

    Ray stops a local one when this process exits. Raises `Unavailable`.
    """
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", "local", joined) and address != _joined.get(joined):
            raise Unavailable(f"this process has already joined the Ray cluster at {joined}")
        return
    address = address or os.environ.get("RAY_ADDRESS") or utils.read_ray_address() or "local"
    try:
        if address == "local":
            with privately():
                ray.init("local", include_dashboard=False, logging_level="error")
        else:
            with privately() if _knock(address) else nullcontext():
                ray.init(address, logging_level="error")
    except Exception as error:
        ray.shutdown()
        raise Unavailable(
            f"Ray cannot {'start' if address == 'local' else f'reach {address}'}: {error}"
        ) from error
    _joined[ray.get_runtime_context().gcs_address] = address


def _knock(address: str) -> bool:
    """Tell whether an address is loopback. Raise `OSError` if nothing listens: Ray would try for minutes."""
    if address == "auto":
        return False
    where = urlsplit(address if "://" in address else f"//{address}")
    with socket.create_connection((where.hostname, where.port or 6379), timeout=10) as connection:
        return ipaddress.ip_address(connection.getpeername()[0]).is_loopback


def shortage(wanted: Mapping[str, Mapping[str, float]]) -> str | None:
    """Return why the live nodes, even if idle, cannot hold one actor for each of `wanted`, or None."""
    nodes = [entry["Resources"] for entry in ray.nodes() if entry["Alive"]]
    for name, resources in wanted.items():
        if not any(all(has.get(key, 0) >= amount for key, amount in resources.items()) for has in nodes):
            offers = "; ".join(sorted(describe(has) for has in nodes))
            return f"no Ray node has {describe(resources)}, which {name!r} names (the nodes have: {offers})"
    for key in dict.fromkeys(key for resources in wanted.values() for key in resources):
        need = sum(resources.get(key, 0) for resources in wanted.values())
        if need > (total := sum(has.get(key, 0) for has in nodes)) + 1e-9:
            return f"the devices together name {key}={need:g}, and the Ray cluster has {total:g}"
    return None


def describe(resources: Mapping[str, float]) -> str:
    """Return resources as text, such as `GPU=1, rack_a=1`, without the entries that Ray adds by itself."""
    shown = sorted(key for key in resources if key not in ("object_store_memory", "node:__internal_head__"))
    return ", ".join(f"{key}={resources[key]:g}" for key in shown) or "nothing"
