"""Defines the actor, which holds one backend on a Ray worker and the submodels that it has compiled."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from ..contract import Backend, Capabilities, CompileOptions, Executable
from ..registry import open_backend
from .packing import PackedSubmodel, unpacked


class DeviceActor:
    """The actor. Ray restarts it empty, so each call says where its submodel can be fetched again."""

    def __init__(
        self, device: str, backend: str, options: Mapping[str, Any], allow_low_precision: bool
    ) -> None:
        self._device = device
        self._open = lambda: open_backend(backend, options, allow_low_precision=allow_low_precision)
        self._opened: Backend | None = None
        self._compiled: dict[int, Executable] = {}
        self._turn = threading.RLock()

    def _backend(self) -> Backend:
        with self._turn:
            self._opened = self._opened or self._open()
            return self._opened

    def capabilities(self) -> Capabilities:
        return self._backend().capabilities

    def query(self, packed: PackedSubmodel) -> None:
        with unpacked(packed) as submodel:
            self._backend().query(submodel)

    def compile(self, key: int, packed: PackedSubmodel, compile_options: CompileOptions) -> None:
        with self._turn, unpacked(packed) as submodel:
            self._compiled[key] = self._backend().compile(submodel, compile_options)

    def drop(self, key: int) -> None:
        self._compiled.pop(key, None)

    def run(self, key: int, again: tuple[Any, CompileOptions] | None, *inputs: Any) -> Sequence[Any] | Any:
        """Return the outputs, or the only one. `again` is the packed submodel's reference and options."""
        with self._turn:
            if key not in self._compiled:
                if again is None:
                    raise RuntimeError(
                        f"the actor of {self._device!r} was restarted, and a stateful model is not run again"
                    )
                self.compile(key, ray.get(again[0]), again[1])
            try:
                outputs = self._compiled[key].run(inputs)
            except Exception as error:
                raise RuntimeError(f"on {self._device!r}: {error}") from None
        return outputs[0] if len(outputs) == 1 else outputs
