"""Reads a HETERO device string and its properties, and works out which properties each device gets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import openvino as ov

from runtime import prefixes
from runtime.backends.ov import OpenVinoPlugin

from ...core.errors import DeviceError, OptionError
from ...core.shapes import ShapeOptions
from ...core.target import Target
from ...devices import Backends, canonical, resolve_devices
from ...devices.names import BARE_PREFIX, qualified
from ...plumbing.text import suggest
from ..arguments import configured
from ..shape_arguments import checked_shape_options

PRIORITIES, PER_DEVICE, POLICY = "MULTI_DEVICE_PRIORITIES", "DEVICE_PROPERTIES", "MODEL_DISTRIBUTION_POLICY"
BUDGET = "MEMORY_BUDGET"
"""A device property that partitioner adds, for `PIPELINE_PARALLEL` on devices that report no memory."""
_ON_SHAPES = ("SPECIALIZE", "BACKGROUND", "MAX_SHAPES", "BUCKETS", "PAD_VALUES", "PAD_SIDES")
"""Properties that partitioner adds. Each is the argument of `partition()` that has its name."""
_OF_THE_CORE = (
    "CACHE_MODE",
    "ENABLE_MMAP",
    "FORCE_TBB_TERMINATE",
    "ALLOW_AUTO_BATCHING",
    "AUTO_BATCH_TIMEOUT",
)


def is_hetero(device: Any) -> bool:
    return isinstance(device, str) and device.partition(":")[0].strip().upper() == "HETERO"


def key_of(key: Any) -> str:
    """Return a property's name, given the name itself or an object of `openvino.properties`."""
    return str(key() if callable(key) else key)


@dataclass(frozen=True)
class Settings:
    priorities: str
    targets: tuple[Target, ...]
    cache_dir: str
    shapes: ShapeOptions
    ahead: bool


def backends_in(core: ov.Core) -> Backends:
    """Return backends that open OpenVINO's devices in the user's own core."""
    return Backends({BARE_PREFIX: OpenVinoPlugin(core)})


def settings(
    core: ov.Core, backends: Backends, device: str, config: Mapping[Any, Any] | None, model_format: str
) -> Settings:
    """Resolve the devices, or raise if one is missing. Each gets the top-level properties that it has."""
    given = {key_of(key): _value(value) for key, value in (config or {}).items()}
    stated = given.pop(PRIORITIES, None)
    priorities = device.partition(":")[2].strip() or stated or core.get_property("HETERO", PRIORITIES)
    if not priorities:
        raise DeviceError(f"HETERO has no devices. Write 'HETERO:GPU,CPU', or set {PRIORITIES}.")
    names = [canonical(name) for name in priorities.split(",") if name.strip()]
    policy = given.pop(POLICY) if POLICY in given else _core_wide(core, "HETERO", POLICY)
    cache_dir = given.pop("CACHE_DIR") if "CACHE_DIR" in given else _core_wide(core, "HETERO", "CACHE_DIR")
    shapes = checked_shape_options(
        **{key.lower(): _flag(given.pop(key)) for key in _ON_SHAPES if key in given}
    )
    ahead = bool(_flag(given.pop("AHEAD", False)))
    own = _per_device(given, names)
    budgets = {name: properties.pop(BUDGET) for name, properties in own.items() if BUDGET in properties}
    supported = {name: _supported(core, name) for name in names}
    # Our cache keeps the blob of each subgraph, so turn the core's own cache off.
    shared = given | {"CACHE_DIR": ""} if cache_dir else given
    options = {
        name: {key: value for key, value in shared.items() if key in supported[name]} | own.get(name, {})
        for name in names
    }
    targets, _ = resolve_devices(
        names, model_format, strict=True, backends=backends, options=options, allow_low_precision=True
    )
    known = {key for keys in supported.values() for key in keys}
    for key in given.keys() - known - set(_OF_THE_CORE):
        raise OptionError(
            f"No device of {priorities!r} has the property {key!r}.{suggest(key, [*known, *_ON_SHAPES])}"
        )
    if "PIPELINE_PARALLEL" in str(policy):
        targets = configured(targets, {}, None, budgets)
    else:
        targets = tuple(
            replace(target, capabilities=replace(target.capabilities, memory=None)) for target in targets
        )
    return Settings(priorities, targets, str(cache_dir or ""), shapes, ahead)


def _flag(value: Any) -> Any:
    """Return OpenVINO's words for a flag as a bool, and any other value as it is."""
    return {"YES": True, "NO": False}.get(value, value) if isinstance(value, str) else value


def _core_wide(core: ov.Core, device: str, key: str) -> Any:
    with suppress(RuntimeError):
        return core.get_property(device, key)
    return None


def _supported(core: ov.Core, name: str) -> set[str]:
    prefix, _, device = qualified(name).partition(":")
    listed = _core_wide(core, device, "SUPPORTED_PROPERTIES") if prefix == BARE_PREFIX else None
    return {*listed, "CACHE_DIR", "EXCLUSIVE_ASYNC_REQUESTS"} if listed else set()


def _value(value: Any) -> Any:
    if isinstance(value, ov.OVAny):
        value = value.value
    if isinstance(value, Mapping):
        return {key_of(key): _value(entry) for key, entry in value.items()}
    return value


def _per_device(given: dict[str, Any], names: list[str]) -> dict[str, dict[str, Any]]:
    """Remove the properties of single devices from `given`, however they are spelled, and return them."""
    found = {
        canonical(name): dict(_as_map(entry)) for name, entry in _as_map(given.pop(PER_DEVICE, {})).items()
    }
    for key in list(given):
        if key.startswith(f"{PER_DEVICE}_") or canonical(key) in names:
            found.setdefault(canonical(key.removeprefix(f"{PER_DEVICE}_")), {}).update(
                _as_map(given.pop(key))
            )
    return {name: properties for name, properties in found.items() if name in names}


def _as_map(value: Any) -> Mapping[str, Any]:
    """Return a dict as it is, or parse OpenVINO's text for one, such as `{CPU:{NUM_STREAMS:2}}`."""
    if isinstance(value, Mapping):
        return value
    text = str(value).strip()
    if not (text.startswith("{") and text.endswith("}") and text.count("{") == text.count("}")):
        raise OptionError(
            f"{PER_DEVICE} holds {value!r}. Give a dict, or text like '{{CPU:{{NUM_STREAMS:2}}}}'."
        )
    entries, depth = [""], 0
    for letter in text[1:-1]:
        depth += (letter == "{") - (letter == "}")
        if letter == "," and not depth:
            entries.append("")
        else:
            entries[-1] += letter
    prefix = "|".join(re.escape(f"{each}:") for each in prefixes())
    pairs = (re.fullmatch(rf"\s*((?:{prefix})?[^:]+?)\s*:\s*(.*?)\s*", entry, re.S) for entry in entries)
    return {pair[1]: pair[2] for pair in pairs if pair}
