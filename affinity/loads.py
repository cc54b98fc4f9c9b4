"""Tracks the time that each device of a pipeline spends on one input, as units move between devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .units import OUTSIDE, Units


@dataclass(frozen=True)
class Link:
    """The seconds that a device spends to take a value in, or to hand one out."""

    per_value: float = 0.0
    per_byte: float = 0.0


class Loads:
    """The time of each stage: that of its units, plus one hand-over for each value that enters or leaves it.

    The graph's inputs and outputs count too. With D devices, a move costs O(D) for each value of the unit.
    """

    def __init__(self, units: Units, seconds: np.ndarray, links: Sequence[Link], labels: np.ndarray) -> None:
        self.labels: list[int] = labels.tolist()
        self.stages: list[float] = np.bincount(
            labels, seconds[np.arange(len(labels)), labels], len(links)
        ).tolist()
        self._seconds = seconds
        self._links = links
        self._activations = [
            activation for activation in units.activations if activation.readers or activation.returned
        ]
        self._touches: list[list[int]] = [[] for _ in self.labels]
        self._readers_on = [[0] * len(links) for _ in self._activations]
        for index, activation in enumerate(self._activations):
            if activation.writer != OUTSIDE:
                self._touches[activation.writer].append(index)
            for reader in activation.readers:
                self._touches[reader].append(index)
                self._readers_on[index][self.labels[reader]] += 1
            self._charge(index, 1)

    def slowest(self) -> float:
        return max(self.stages)

    def allows(self, unit: int, device: int) -> bool:
        return math.isfinite(self._seconds[unit, device])

    def neighbours(self, unit: int) -> list[int]:
        """Return the units that this one reads from or writes to."""
        found: dict[int, None] = {}
        for index in self._touches[unit]:
            activation = self._activations[index]
            found.update(
                dict.fromkeys(activation.readers if activation.writer == unit else (activation.writer,))
            )
        found.pop(OUTSIDE, None)
        return list(found)

    def move(self, unit: int, device: int) -> int:
        """Put `unit` on `device`, and return the device that it left."""
        left = self.labels[unit]
        for index in self._touches[unit]:
            self._charge(index, -1)
        self.labels[unit] = device
        self.stages[left] -= self._seconds.item(unit, left)
        self.stages[device] += self._seconds.item(unit, device)
        for index in self._touches[unit]:
            if self._activations[index].writer != unit:
                self._readers_on[index][left] -= 1
                self._readers_on[index][device] += 1
            self._charge(index, 1)
        return left

    def _charge(self, index: int, sign: int) -> None:
        activation = self._activations[index]
        home = OUTSIDE if activation.writer == OUTSIDE else self.labels[activation.writer]
        ends = [device for device, count in enumerate(self._readers_on[index]) if count and device != home]
        if home != OUTSIDE and (ends or activation.returned):
            ends.append(home)
        for device in ends:
            link = self._links[device]
            self.stages[device] += sign * (link.per_value + link.per_byte * activation.nbytes)
