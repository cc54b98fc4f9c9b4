"""Keeps large integers away from devices that compute int64 in 32 bits."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import cached_property

from affinity.widths import WIDE_INTEGERS, Widths
from runtime import Executable, Refusal
from runtime.executor.schedule import Guard

from ..core.errors import warn
from ..core.plan import Subgraph
from ..devices import Backends
from ..model.formats import advice_on_devices
from ..planning.static_rules import widths_of
from .extractor import SubmodelExtractor


class Guards:
    """Makes the run-time checks on subgraphs' integer inputs. Call `of` for the subgraphs in run order."""

    def __init__(self, extractor: SubmodelExtractor, backends: Backends) -> None:
        self._extractor, self._backends = extractor, backends
        self._narrow: set[str] = set()
        """The values that are computed in 32 bits in every run, and so need no check."""
        self._fallbacks: dict[Subgraph, Executable] = {}
        self._lock = threading.Lock()

    @cached_property
    def _widths(self) -> Widths:
        return widths_of(self._extractor.model)

    def of(self, step: Subgraph) -> Guard | None:
        """Return the check, if one is needed, that sends calls with too large integers elsewhere."""
        extractor = self._extractor
        if extractor.target(step.device).capabilities.wide_types:
            return None
        positions = tuple(
            position
            for position, port in enumerate(extractor.ports(step.inputs))
            if port.type.dtype in WIDE_INTEGERS
            and port.type.kind == "tensor"
            and port.name not in self._narrow
            and not self._widths.bounded[extractor.graph.value_ids[port.name]]
        )
        if not positions:
            self._narrow.update(step.outputs)
            return None
        return Guard(
            positions, self._widths.limit(extractor.nodes(step)), lambda at: self._fallback(step, at)
        )

    def _fallback(self, step: Subgraph, position: int) -> Executable:
        extractor = self._extractor
        cause = (
            f"{step.inputs[position]!r} holds an integer too large for {step.device}, "
            "which computes in 32 bits"
        )
        with self._lock:
            problem = extractor.plan.problem
            for target in problem.targets if step not in self._fallbacks else ():
                verdicts = problem.verdicts(target.name)
                if target.capabilities.wide_types and all(
                    verdicts[node].accepted for node in extractor.nodes(step)
                ):
                    with suppress(Refusal):
                        backend = self._backends.of(target)
                        self._fallbacks[step] = backend.compile(
                            extractor.submodel(step), extractor.options(step)
                        )
                        warn(f"{cause}. Such calls run that subgraph on {target.name}.")
                        break
        if step not in self._fallbacks:
            advice = advice_on_devices(extractor.model.format, problem.devices)
            raise OverflowError(f"{cause}, and no listed device can take its place. {advice}")
        return self._fallbacks[step]
