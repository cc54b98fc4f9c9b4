"""Checks, without importing them, that `affinity` and `runtime` are this project's packages."""

import importlib.util
from pathlib import Path

for _name, _mark in (("affinity", "verdict.py"), ("runtime", "contract.py")):
    _spec = importlib.util.find_spec(_name)
    if _spec and not (
        _spec.origin and _spec.submodule_search_locations and Path(_spec.origin).with_name(_mark).exists()
    ):
        raise ImportError(
            f"{_spec.origin or _name} hides the package {_name!r} that partitioner needs, so rename it."
        )

import runtime  # noqa: E402, F401  (turns the runtimes' telemetry off before anything imports them)
