"""Find devices by name. `OV:GPU.1` belongs to `backends/ov`, which is imported only when it is asked for."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import backends
from .contract import Backend, Traits, Unavailable


def open_backend(
    name: str, options: Mapping[str, Any] | None = None, *, core: Any = None, own_defaults: bool = False
) -> Backend:
    """The device of a resolved name, with `options` on top of those it needs. Raises `Unavailable`.

    `core` is an `openvino.Core` to use in place of the shared one. With `own_defaults` the runtime
    picks its own precision, which may be lower than the model's.
    """
    prefix, _, device = name.partition(":")
    return _module(prefix).open_device(device, dict(options or {}), core, own_defaults)


def discover(prefix: str | None = None, *, core: Any = None) -> list[Traits]:
    """The devices that work on this machine: all, or those of one runtime such as `OV`. Opens each."""
    found = []
    for module in _modules(prefix):
        for device in module.present_devices(core):
            with suppress(Unavailable):
                found.append(module.open_device(device, {}, core, False).traits)
    return found


def known_devices(prefix: str | None = None, *, core: Any = None) -> list[str]:
    """The names that mean a device, whether or not this machine has it. Opens none."""
    return [name for module in _modules(prefix) for name in module.known_devices(core)]


def _prefixes() -> list[str]:
    return sorted((module.name.upper() for module in pkgutil.iter_modules(backends.__path__)), reverse=True)


def _module(prefix: str) -> ModuleType:
    if prefix not in _prefixes():
        raise Unavailable(f"there is no runtime {prefix!r}, only {' and '.join(_prefixes())}")
    try:
        return importlib.import_module(f"{backends.__name__}.{prefix.lower()}")
    except ImportError as error:
        raise Unavailable(f"its runtime cannot be imported: {error}") from error


def _modules(prefix: str | None) -> Iterator[ModuleType]:
    for each in [prefix] if prefix else _prefixes():
        with suppress(Unavailable):
            yield _module(each)
