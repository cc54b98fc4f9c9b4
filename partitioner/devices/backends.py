"""Opens and holds the backends of one plan's devices."""

from collections.abc import Mapping
from typing import Any

import runtime
from runtime import Backend, Plugin

from ..core.errors import DeviceError
from ..core.target import Target


class Backends:
    """Opens the backend of each target on first use. `plugins` replace the installed ones, by prefix."""

    def __init__(self, plugins: Mapping[str, Plugin] | None = None) -> None:
        self._plugins = plugins
        self._opened: dict[tuple[str, str], Backend] = {}

    def open(self, name: str, options: Mapping[str, Any], allow_low_precision: bool) -> Backend:
        """Open a backend by its full name, or raise `runtime.Unavailable`."""
        return runtime.open_backend(
            name, options, allow_low_precision=allow_low_precision, plugins=self._plugins
        )

    def remember(self, target: Target, backend: Backend) -> Backend:
        """Record an open backend for a target that has none yet, and return the target's backend."""
        return self._opened.setdefault((target.name, target.backend_name), backend)

    def of(self, target: Target) -> Backend:
        """Return the backend of a target, or raise `DeviceError` if this machine lacks it."""
        try:
            return self._opened.get((target.name, target.backend_name)) or self.remember(
                target, self.open(target.backend_name, target.options, target.allow_low_precision)
            )
        except runtime.Unavailable as error:
            where = "" if target.name == target.backend_name else f" runs on {target.backend_name}, which"
            raise DeviceError(
                f"Device {target.name!r}{where} is not on this machine: {str(error).rstrip('.')}. "
                "Install its runtime, or plan for other devices."
            ) from error
