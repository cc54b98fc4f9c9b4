"""Asks one backend about many nodes, in few calls. A unit is a node, or a group that stays together."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from affinity.graph import ABSENT
from runtime import Backend, Refusal, Submodel

from ..core.model import Model
from ..plumbing import progress

Unit = Sequence[int]
Answers = dict[str, str | None]
"""For each signature of a unit, why the device refuses such a unit, or None if it accepts it."""

_BATCH = 200
_LEFT_OUT_FROM = 4096
MOST_PROBED_BYTES = 2**26
"""A refused node is asked about again with its real weights, if they have at most this many bytes."""


@dataclass(frozen=True)
class BackendQuery:
    """Asks a backend about units, and keeps its `answers`. `convert` changes each submodel first."""

    model: Model
    name: str
    backend: Backend
    answers: Answers
    convert: Callable[[Submodel], Submodel] = lambda submodel: submodel
    real_weights_up_to: int = -1
    """A unit with at most this many bytes of weights is sent with them the first time."""

    def ask(self, units: Sequence[Unit]) -> list[str | None]:
        """Return why each unit is refused, or else None. Units that look alike are asked about once."""
        signatures = [self._signature(unit) for unit in units]
        new = {key: unit for key, unit in zip(signatures, units, strict=True) if key not in self.answers}
        keys = list(new)
        for start in range(0, len(keys), _BATCH):
            progress.report(f"Asking {self.name}", start, len(keys))
            batch = {key: new[key] for key in keys[start : start + _BATCH]}
            weights = {key: self._weights(unit) for key, unit in batch.items()}
            whole = {key: unit for key, unit in batch.items() if weights[key] <= self.real_weights_up_to}
            without_weights = self._refusals(
                {key: unit for key, unit in batch.items() if key not in whole}, without_weights=True
            )
            # Some kernels take only constant weights.
            again = {
                key: batch[key]
                for key in without_weights
                if _LEFT_OUT_FROM < weights[key] <= MOST_PROBED_BYTES
            }
            refused = {key: reason for key, reason in without_weights.items() if key not in again}
            for part in (whole, *({key: unit} for key, unit in again.items())):
                refused |= self._refusals(part, without_weights=False)
            self.answers.update({key: refused.get(key) for key in batch})
        return [self.answers[key] for key in signatures]

    def refused_together(self, nodes: Unit) -> dict[int, str] | None:
        """Return those of `nodes` that the device refuses when it sees them together, with its reasons.

        The answer is None if it refuses them and names none.
        """
        names, whole = self.model.graph.names, f"{self._signature(nodes)}/together"
        keys = {node: f"{whole}/{at}" for at, node in enumerate(nodes)}
        if whole not in self.answers:
            self.answers[whole] = None
            without_weights = self._weights(nodes) > self.real_weights_up_to
            try:
                self.backend.query(self.convert(self.model.probe([nodes], without_weights)))
            except Refusal as refusal:
                named = {name: refusal.reasons.get(name, str(refusal)) for name in refusal.nodes}
                self.answers.update({keys[n]: named[names[n]] for n in nodes if names[n] in named})
                self.answers[whole] = str(refusal)
        found = {node: reason for node, key in keys.items() if (reason := self.answers.get(key))}
        return found if found or self.answers[whole] is None else None

    def _refusals(self, units: dict[str, Unit], without_weights: bool) -> dict[str, str]:
        """Return the reason for each refused unit. Bisect to find the units if the runtime names no node."""
        names, refused = self.model.graph.names, dict[str, str]()
        pending = [list(units)]
        while pending:
            keys = pending.pop()
            try:
                if keys:
                    self.backend.query(
                        self.convert(self.model.probe([units[key] for key in keys], without_weights))
                    )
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
            return self.model.signature(unit[0])
        graph = self.model.graph
        place = {node: at for at, node in enumerate(unit)}
        wiring = [[place.get(other) for other in graph.predecessors[node]] for node in unit]
        return hashlib.sha256(repr(([*map(self.model.signature, unit)], wiring)).encode()).hexdigest()[:32]

    def _weights(self, unit: Unit) -> int:
        graph = self.model.graph
        read = {v for node in (*unit, *graph.copies_for(unit)) for v in graph.reads[node] if v != ABSENT}
        return sum(graph.types[v].nbytes for v in read if graph.constant[v] and graph.producer[v] == ABSENT)
