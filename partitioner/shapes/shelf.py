"""Holds the compiled phases that were used last, and warns if new ones are needed too often."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from ..core.errors import warn
from ..core.shapes import ShapeOptions, shapes_kept, usual_shapes
from ..plumbing.text import listing
from .specializer import Phase, Rest

_CALLS_FOR_A_COMPILE = 4
"""Shapes change too often if there is a compile in every so many calls."""


@dataclass
class Failed:
    """Stands for a phase that could not be compiled, so that it is not tried in every call."""

    error: Exception
    reported: bool = False
    used: int = 0


class Shelf:
    """The phases at one depth, by their keys. Any thread may read or drop, and one at a time may add."""

    def __init__(self, options: ShapeOptions) -> None:
        self.phases: dict[tuple[Hashable, ...], Phase | Failed] = {}
        self._most = shapes_kept(options)
        self._latest = deque[tuple[int, tuple[Hashable, ...]]](
            maxlen=min(self._most, usual_shapes(options)) + 1
        )
        self._warned = False

    def make_room(self) -> None:
        """If the shelf is full, drop the phase that was used longest ago, so that its memory is free."""
        if len(phases := self.phases.copy()) >= self._most:
            self.phases.pop(min(phases, key=lambda key: phases[key].used), None)

    def note_compile(self, rest: Rest, shapes: tuple[Hashable, ...], call: int) -> None:
        """Record that a call needed a new phase for these shapes of the open inputs of `rest`."""
        latest = self._latest
        latest.append((call, shapes))
        calls = call - latest[0][0] + 1
        if self._warned or len(latest) != latest.maxlen or calls > _CALLS_FOR_A_COMPILE * len(latest):
            return
        self._warned = True
        advice = "They depend on data, so buckets cannot help. Consider background=True or specialize=False."
        if not rest.depth:
            advice = (
                f"Buckets on {listing(self._changing(rest))} would save most of that, or a larger max_shapes."
            )
        warn(
            f"The shapes change often: {len(latest)} of the last {max(calls, len(latest))} calls "
            f"needed a compile. {advice}"
        )

    def _changing(self, rest: Rest) -> list[str]:
        graph, found = rest.model.graph, dict[str, None]()
        for position, at in enumerate(rest.opened):
            declared = graph.types[graph.inputs[at]].shape or ()
            seen: list = [shapes[position] for _, shapes in self._latest]
            for axis, sizes in enumerate(zip(*seen, strict=False)):
                if len(set(sizes)) > 1:
                    found[str((declared and declared[axis]) or f"{rest.inputs[at]}:{axis}")] = None
        return list(found)
