"""Keeping large integers away from devices that compute int64 in 32 bits."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from affinity.widths import WIDE_INTEGERS, Widths
from runtime import Backend, Executable, Refusal
from runtime.schedule import Guard

from ..devices import Target
from ..errors import PartitionerWarning
from ..plan import Subgraph
from ..planning.cutting import Cutter
from ..planning.screening import widths_of


class Guards:
    """Must be shown the subgraphs of a plan in run order."""

    def __init__(self, cutter: Cutter, backend_of: Callable[[Target], Backend]) -> None:
        self._cutter, self._backend_of = cutter, backend_of
        self._narrow: set[str] = set()
        """Values that were computed in 32 bits in every run, and so fit them."""
        self._fallbacks: dict[Subgraph, Executable] = {}
        self._lock = threading.Lock()

    @cached_property
    def _widths(self) -> Widths:
        return widths_of(self._cutter.source)

    def of(self, step: Subgraph) -> Guard | None:
        cutter = self._cutter
        if cutter.problem.target(step.device).traits.wide_types:
            return None
        positions = tuple(
            position
            for position, port in enumerate(cutter.ports(step.inputs))
            if port.dtype in WIDE_INTEGERS
            and port.kind == "tensor"
            and port.name not in self._narrow
            and not self._widths.bounded[cutter.graph.value_ids[port.name]]
        )
        if not positions:
            self._narrow.update(step.outputs)
            return None
        return Guard(positions, self._widths.limit(cutter.nodes(step)), lambda at: self._fallback(step, at))

    def _fallback(self, step: Subgraph, position: int) -> Executable:
        cutter = self._cutter
        cause = (
            f"{step.inputs[position]!r} holds an integer too large for {step.device}, "
            "which computes in 32 bits"
        )
        with self._lock:
            for target in cutter.problem.targets if step not in self._fallbacks else ():
                column = cutter.problem.verdicts[target.name]
                if target.traits.wide_types and all(column[node].accepted for node in cutter.nodes(step)):
                    with suppress(Refusal):
                        backend = self._backend_of(target)
                        self._fallbacks[step] = backend.compile(cutter.submodel(step), cutter.tuning(step))
                        message = f"{cause}. Such calls run that subgraph on {target.name}."
                        warnings.warn(message, PartitionerWarning, stacklevel=1)
                        break
        if step not in self._fallbacks:
            raise OverflowError(
                f"{cause}, and no listed device can take its place. Add ORT:CPU to the devices"
            )
        return self._fallbacks[step]
