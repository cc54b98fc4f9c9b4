"""Exports a compiled model as a saved plan in one stream, and imports it again."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import msgspec
import openvino as ov

from ...core.errors import SavedPlanError
from ...driver import Driver
from ...storage import manifest, schema
from ...storage.archive import ArchivedPlan, write_archive
from ..plan import Plan
from .config import backends_in, settings
from .ports import Ports

_ZIP = b"PK\x03\x04"


def export_model(plan: Plan, ports: Ports, priorities: str, stream: io.BytesIO) -> None:
    write_archive(plan, stream, schema.Hetero(msgspec.convert(ports.described, schema.Ports), priorities))


def _content(stream: Any) -> memoryview:
    if isinstance(stream, io.BytesIO):
        return stream.getbuffer()
    return memoryview(stream.data if isinstance(stream, ov.Tensor) else stream)


def is_ours(stream: Any) -> bool:
    """Tell whether a stream holds a model that this package exported, rather than OpenVINO itself."""
    return bytes(_content(stream)[: len(_ZIP)]) == _ZIP


def import_model(
    core: ov.Core, stream: Any, config: Mapping[Any, Any] | None
) -> tuple[Plan, Ports, str, bool]:
    """Return the plan, the ports, the priorities and `AHEAD`. `config` goes on top of what is stored."""
    saved = ArchivedPlan(_content(stream), "The exported model")
    with manifest.reading("The exported model"):
        if (front := saved.manifest.hetero) is None:
            raise SavedPlanError("it is a saved plan, and no export")
        ports = Ports(msgspec.to_builtins(front.ports))
    ahead = False
    if config:
        chosen = settings(
            core, backends_in(core), f"HETERO:{front.priorities}", config, saved.manifest.model_format
        )
        ahead, more = chosen.ahead, {target.name: target.options for target in chosen.targets}
        for device in saved.manifest.devices:
            device.options |= more.get(device.name, {})
    driver = Driver(backends_in(core))
    return Plan._of(saved.plan(driver, core), driver), ports, front.priorities, ahead
