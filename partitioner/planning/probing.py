"""Asking one device about many nodes, in few calls."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from affinity import Verdict
from runtime import Backend, Refusal, Submodel

from .. import progress
from ..formats.source import Source
from ..graph import ABSENT

Unit = Sequence[int]
CLAIMED = Verdict(True, "its runtime claims the node")

_BATCH = 200
_LEAN_FROM = 4096
MOST_PROBED_BYTES = 2**26
"""A refused node is asked about again with its real weights, if they are no larger than this."""


@dataclass(frozen=True)
class Prober:
    """`answers` holds what the device has said, by signature. `convert` changes each probe first."""

    source: Source
    name: str
    backend: Callable[[], Backend]
    answers: dict[str, Verdict]
    convert: Callable[[Submodel], Submodel] = lambda submodel: submodel
    real_weights_up_to: int = -1
    """Bytes. A unit with no more is shown with its weights at once."""

    def ask(self, units: Sequence[Unit]) -> list[Verdict]:
        """A verdict on each unit as a whole. Units that look alike are asked about once."""
        signatures = [self._signature(unit) for unit in units]
        new = {key: unit for key, unit in zip(signatures, units, strict=True) if key not in self.answers}
        keys = list(new)
        for start in range(0, len(keys), _BATCH):
            progress.report(f"Asking {self.name}", start, len(keys))
            batch = {key: new[key] for key in keys[start : start + _BATCH]}
            weights = {key: self._weights(unit) for key, unit in batch.items()}
            whole = {key: unit for key, unit in batch.items() if weights[key] <= self.real_weights_up_to}
            lean = self._refusals({key: unit for key, unit in batch.items() if key not in whole}, lean=True)
            # Some kernels take only constant weights.
            again = {key: batch[key] for key in lean if _LEAN_FROM < weights[key] <= MOST_PROBED_BYTES}
            refused = {key: reason for key, reason in lean.items() if key not in again}
            for part in (whole, *({key: unit} for key, unit in again.items())):
                refused |= self._refusals(part, lean=False)
            self.answers.update(
                {key: Verdict(False, refused[key]) if key in refused else CLAIMED for key in batch}
            )
        return [self.answers[key] for key in signatures]

    def strays(self, nodes: Unit) -> dict[int, Verdict]:
        """Those of `nodes` that the device names as refused when it sees them all together."""
        graph = self.source.graph
        whole, signatures = self._signature(nodes), range(len(nodes))
        if whole not in self.answers:
            try:
                self.backend().query(self.convert(self.source.probe([nodes], True)))
            except Refusal as refusal:
                for at in signatures:
                    if reason := refusal.reasons.get(graph.names[nodes[at]]):
                        self.answers[f"{whole}/{at}"] = Verdict(
                            False, f"{reason}, as part of shape arithmetic"
                        )
            self.answers[whole] = CLAIMED
        return {nodes[at]: self.answers[key] for at in signatures if (key := f"{whole}/{at}") in self.answers}

    def _refusals(self, units: dict[str, Unit], lean: bool) -> dict[str, str]:
        """The reason for each refused unit. Where the runtime names no node, by bisection."""
        names, refused = self.source.graph.names, dict[str, str]()
        pending = [list(units)]
        while pending:
            keys = pending.pop()
            try:
                if keys:
                    self.backend().query(self.convert(self.source.probe([units[key] for key in keys], lean)))
            except Refusal as refusal:
                owner = {names[node]: key for key in keys for node in units[key]}
                blamed = {owner[n]: refusal.reasons.get(n, str(refusal)) for n in refusal.nodes if n in owner}
                if len(keys) == 1:
                    refused[keys[0]] = blamed.get(keys[0], str(refusal))
                elif blamed:
                    refused |= blamed
                    pending.append([key for key in keys if key not in blamed and not refusal.names_all])
                else:
                    pending += [keys[: len(keys) // 2], keys[len(keys) // 2 :]]
        return refused

    def _signature(self, unit: Unit) -> str:
        if len(unit) == 1:
            return self.source.signature(unit[0])
        graph = self.source.graph
        place = {node: at for at, node in enumerate(unit)}
        wiring = [[place.get(other) for other in graph.predecessors[node]] for node in unit]
        return hashlib.sha256(repr(([*map(self.source.signature, unit)], wiring)).encode()).hexdigest()[:32]

    def _weights(self, unit: Unit) -> int:
        graph = self.source.graph
        read = {v for node in (*unit, *graph.copies_for(unit)) for v in graph.reads[node] if v != ABSENT}
        return sum(graph.types[v].nbytes for v in read if graph.constant[v] and graph.producer[v] == ABSENT)
