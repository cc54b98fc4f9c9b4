"""From the user's list of devices to the backends on this machine."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import runtime
from runtime import Traits, Unavailable

from ..errors import DeviceError, PartitionerWarning
from ..text import suggest
from .device import Device
from .names import DeviceList, canonical, entries, qualified
from .target import Target, open_device


def available_devices() -> list[str]:
    """The resolved names of the devices that work on this machine."""
    return [traits.name for traits in runtime.discover()]


def resolve_devices(
    devices: DeviceList,
    model_format: str,
    *,
    strict: bool,
    core: Any = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    own_defaults: bool = False,
) -> tuple[tuple[Target, ...], dict[str, str]]:
    """The devices that this machine has, by priority and each once, and why each other one is missing.

    `options` holds backend options by device name, bare or resolved. A missing device is a warning,
    or an error if `strict` or if no device is left. An unknown one is always an error.
    """
    machine = _Machine(
        model_format, core, {canonical(k): v for k, v in (options or {}).items()}, own_defaults
    )
    targets: dict[str, Target] = {}
    missing: dict[str, str] = {}
    for entry in entries(devices):
        try:
            found = [machine.described(entry)] if isinstance(entry, Device) else machine.named(entry)
        except Unavailable as error:
            missing.setdefault(
                entry.name if isinstance(entry, Device) else canonical(entry), str(error).rstrip(".")
            )
            continue
        for target in found:
            first = targets.setdefault(target.name.casefold(), target)
            if first.device != target.device:
                raise DeviceError(f"Two different devices are named {target.name!r}. Rename one of them.")
    if missing and (strict or not targets):
        lines = "".join(f"\n  {name}: {reason}" for name, reason in missing.items())
        what = "A listed device is not" if targets else "No listed device is"
        raise DeviceError(f"{what} on this machine.{lines}\nChoose from {', '.join(available_devices())}.")
    for name, reason in missing.items():
        message = f"Device {name!r} is not on this machine ({reason}). Planning goes on without it."
        warnings.warn(message, PartitionerWarning, stacklevel=3)
    return tuple(targets.values()), missing


def targets_named(typed: str, targets: Sequence[Target]) -> list[Target]:
    """The targets that a pin or a precision key means, by priority. Bare `CPU` can mean two."""
    name = canonical(typed)
    if exact := [target for target in targets if canonical(target.name) == name]:
        return exact
    # A second OpenVINO plugin of the same kind, such as XCPU beside CPU, is not meant by the first
    # one's name.
    rival = any(target.name == f"OV:{name}" for target in targets)
    return [
        target
        for target in targets
        if name == canonical(target.typed)
        or target.name == f"OV:{name}"
        or (
            target.name == target.backend_name
            and _is_hardware(target.traits, name)
            and not (rival and target.name.startswith("OV:"))
        )
    ]


def _is_hardware(traits: Traits, bare: str) -> bool:
    """Whether a device is real hardware of the kind, and the number, that `GPU` or `GPU.1` names."""
    kind, _, number = bare.partition(".")
    same_number = (traits.name.partition(".")[2] or "0") == (number or "0")
    return traits.kind == kind and same_number and not traits.simulated


@dataclass(frozen=True)
class _Machine:
    model_format: str
    core: Any
    options: Mapping[str, Mapping[str, Any]]
    own_defaults: bool

    def named(self, typed: str) -> list[Target]:
        name = canonical(typed)
        if name != "CPU" or self.model_format != "onnx":
            return [self._target(typed, None, name)]
        found, reasons = [], []
        for resolved in ("OV:CPU", "ORT:CPU"):
            try:
                found.append(self._target(typed, None, resolved))
            except Unavailable as error:
                reasons.append(str(error).rstrip("."))
        if not found:
            raise Unavailable("; ".join(reasons))
        for reason in reasons:
            warnings.warn(f"'CPU' is only {found[0].name} here: {reason}.", PartitionerWarning, stacklevel=4)
        return found

    def described(self, device: Device) -> Target:
        try:
            return self._target(device.name, device, canonical(device.backend))
        except Unavailable:
            if device.resources and "ray" in sys.modules and sys.modules["ray"].is_initialized():
                return self._on_a_worker(device)
            if not device.stand_in:
                raise
        return self._target(device.name, device, canonical(device.stand_in), standing_in=True)

    def _on_a_worker(self, device: Device) -> Target:
        """A device that this machine lacks, asked through an actor on the Ray cluster."""
        from runtime.ray_backend import open_actor

        name, options = qualified(canonical(device.backend)), device.options or {}
        actor = open_actor(device.name, name, options, self.own_defaults, device.resources or {})
        return Target(
            name=device.name,
            typed=device.name,
            device=device,
            backend_name=name,
            options=options,
            own_defaults=self.own_defaults,
            opener=lambda: actor,
            traits=actor.traits,
            precision=device.precision,
        )

    def _target(self, typed: str, device: Device | None, name: str, standing_in: bool = False) -> Target:
        resolved = qualified(name)
        if resolved.startswith("ORT:") and self.model_format != "onnx":
            raise DeviceError(
                f"{resolved} is an ONNX Runtime device, and cannot run an OpenVINO model. "
                "Pass the ONNX file in place of the OpenVINO model, or list only OpenVINO devices."
            )
        own = device.options if device and device.options and not standing_in else {}
        options = {
            **self.options.get(resolved.removeprefix("OV:"), {}),
            **self.options.get(resolved, {}),
            **own,
        }
        try:
            backend = open_device(device, resolved, options, self.core, self.own_defaults)
        except Unavailable:
            _check_known(name, device)
            other = self._other_hardware(name)
            if other is None:
                raise
            return self._target(typed, device, other, standing_in)
        traits = backend.traits
        device = device or Device(traits.name, traits.name)
        return Target(
            name=device.name,
            typed=typed,
            device=device,
            backend_name=traits.name,
            options=options,
            own_defaults=self.own_defaults,
            opener=lambda: backend,
            traits=traits,
            standing_in=standing_in,
            precision=device.precision,
        )

    def _other_hardware(self, name: str) -> str | None:
        """An ONNX Runtime provider for a bare `GPU` or `NPU` that OpenVINO does not have."""
        if self.model_format != "onnx" or name.partition(".")[0] not in ("GPU", "NPU"):
            return None
        found = (t.name for t in runtime.discover() if t.name.startswith("ORT:") and _is_hardware(t, name))
        return next(found, None)


def _check_known(name: str, device: Device | None) -> None:
    """Tell a mistyped name from a device that another machine could have."""
    known = runtime.known_devices()
    base, dot, number = qualified(name).partition(".")
    if base in {other.upper().partition(".")[0] for other in known} and (not dot or number.isdecimal()):
        return
    provider = f"ORT:{name.partition(':')[0]}"
    hint = (
        f" Did you mean {provider!r}?" if provider in known else suggest(name, ["CPU", "GPU", "NPU", *known])
    )
    subject = f"Device {device.name!r} names the unknown backend" if device else "Unknown device"
    raise DeviceError(
        f"{subject} {name!r}.{hint}\nKnown devices: CPU, GPU, NPU, {', '.join(known)}. "
        "A second one of a kind is GPU.1, and a profile is a path that ends in .toml."
    )
