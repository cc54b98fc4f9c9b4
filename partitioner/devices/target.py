"""A device once its name is resolved: what planning asks, and what subgraphs are compiled for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import cache, cached_property
from typing import Any

import runtime
from affinity.limits import Limits
from runtime import Backend, Traits

from ..errors import DeviceError
from ..plan import PlannedDevice
from .device import Costs, Device


@dataclass(frozen=True, eq=False)
class Target:
    """One device of a plan. Its backend opens on first use, so it may describe another machine's."""

    name: str
    typed: str
    """What the user wrote for it."""
    device: Device
    """The user's, or one with no limits for a plain name."""
    backend_name: str
    """Resolved: the device's backend, or its stand-in."""
    options: Mapping[str, Any]
    """For the backend."""
    own_defaults: bool
    opener: Callable[[], Backend] = field(repr=False)
    traits: Traits
    """As they were when the name was resolved."""
    standing_in: bool = False
    precision: str | None = None
    """`fp16` or `bf16`, if asked for."""

    @cached_property
    def backend(self) -> Backend:
        """Raises `DeviceError` if this machine lacks it."""
        try:
            return self.opener()
        except runtime.Unavailable as error:
            where = "" if self.name == self.backend_name else f" runs on {self.backend_name}, which"
            raise DeviceError(
                f"Device {self.name!r}{where} is not on this machine: {str(error).rstrip('.')}. "
                "Install its runtime, or plan for other devices."
            ) from error

    @property
    def limits(self) -> Limits:
        return self.device.limits

    @property
    def memory(self) -> int | None:
        """The budget in bytes: what the user stated, else what the hardware reports."""
        return self.traits.memory if self.device.memory is None else int(self.device.memory)

    @property
    def costs(self) -> Costs | None:
        return self.device.costs if isinstance(self.device.costs, Costs) else None

    @property
    def resources(self) -> Mapping[str, float]:
        return self.device.resources or {}

    @property
    def emulated(self) -> bool:
        """Whether something other than the named hardware does the work."""
        if self.standing_in or self.traits.simulated:
            return True
        if self.device.emulated is not None:
            return self.device.emulated
        if self.name == self.backend_name:
            return False
        if claimed := re.findall("CPU|GPU|NPU", self.name.upper()):
            return self.traits.kind not in claimed
        return self.traits.kind == "CPU" and not self.resources

    def planned(self) -> PlannedDevice:
        return PlannedDevice(
            self.name, self.backend_name, self.emulated, self.traits.float32_as, self.precision, self.memory
        )

    def describe(self) -> dict[str, Any]:
        """Plain JSON data from which `restore` makes an equal target, in any process. Opens nothing."""
        stated = {key: getattr(self.device, key) for key in self.device.__dataclass_fields__}
        return _plain(
            {
                "name": self.name,
                "typed": self.typed,
                "device": {key: value for key, value in stated.items() if value is not None},
                "backend": self.backend_name,
                "options": self.options,
                "own_defaults": self.own_defaults,
                "standing_in": self.standing_in,
                "precision": self.precision,
                "traits": self.traits,
            }
        )

    @classmethod
    def restore(cls, described: Mapping[str, Any], core: Any = None) -> Target:
        """The target that `describe` gave. `core` is the `openvino.Core` to open it in."""
        backend, options, own_defaults = (described[key] for key in ("backend", "options", "own_defaults"))
        device, traits = Device(**described["device"]), described["traits"]
        if described["standing_in"] and (real := _real(device, core, own_defaults)):
            return replace(real, typed=described["typed"], precision=described["precision"])
        return cls(
            name=described["name"],
            typed=described["typed"],
            device=device,
            backend_name=backend,
            options=options,
            own_defaults=own_defaults,
            opener=cache(lambda: open_device(device, backend, options, core, own_defaults)),
            traits=Traits(**{**traits, "formats": tuple(traits["formats"])}),
            standing_in=described["standing_in"],
            precision=described["precision"],
        )


def _real(device: Device, core: Any, own_defaults: bool) -> Target | None:
    """A device that was emulated where it was planned for, if this machine has the real one."""
    from .resolve import resolve_devices

    with suppress(DeviceError):
        alone = replace(device, stand_in=None)
        return resolve_devices([alone], "onnx", strict=True, core=core, own_defaults=own_defaults)[0][0]
    return None


def open_device(
    device: Device | None, backend: str, options: Mapping[str, Any], core: Any, own_defaults: bool
) -> Backend:
    """The backend of a resolved name. Raises `runtime.Unavailable`."""
    if backend.startswith("OV:") and core is not None:
        spellings = (own for own in core.available_devices if own.upper() == backend[3:].upper())
        backend = f"OV:{next(spellings, backend[3:])}"
    return runtime.open_backend(backend, options, core=core, own_defaults=own_defaults)


def _plain(value: Any) -> Any:
    """JSON data. OpenVINO's typed properties become the text that it also takes for them."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "to_string"):
        return value.to_string()
    return str(getattr(value, "name", value))
