"""Offers OpenVINO's devices. It imports openvino only to list or to open one."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...contract import Backend, Plugin, Unavailable
from ...messages import plain_words


class OpenVinoPlugin(Plugin):
    """The plugin `OV`, which offers the devices of one `openvino.Core`. By default it makes its own core."""

    formats = ("onnx", "openvino")

    def __init__(self, core: Any = None) -> None:
        if core is not None:
            self.core = core

    @cached_property
    def core(self) -> Any:
        import openvino

        return openvino.Core()

    def devices(self) -> list[str]:
        return list(self.core.available_devices)

    def known_devices(self) -> list[str]:
        names = ["CPU", "GPU", "NPU"]
        with suppress(ImportError):
            names += self.devices()
        return list(dict.fromkeys(names))

    def open(self, name: str, options: Mapping[str, Any]) -> Backend:
        return self._open(name, options, allow_low_precision=False)

    def open_with_low_precision(self, name: str, options: Mapping[str, Any]) -> Backend:
        return self._open(name, options, allow_low_precision=True)

    def _open(self, name: str, options: Mapping[str, Any], allow_low_precision: bool) -> Backend:
        from .backend import OvBackend

        # Listing the devices loads all of OpenVINO's plugins and drivers. A CPU user should not wait.
        if name != "CPU":
            present = {own.upper(): own for own in self.devices()}
            wanted = name.upper()
            if not {wanted, f"{wanted}.0", wanted.removesuffix(".0")}.intersection(present):
                raise Unavailable(f"OpenVINO finds only {', '.join(present.values())} on this machine")
            name = present.get(wanted) or present.get(wanted.removesuffix(".0"), name)
        try:
            return OvBackend(self.core, name, options, allow_low_precision)
        except (RuntimeError, TypeError) as error:
            raise Unavailable(plain_words(error)) from error
