"""A plan that is ready to be called."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runtime.executor import Around
from runtime.tensors import owned

from ..debug.watch import watching
from ..errors import OptionError
from ..feed import Signature
from ..plan import Plan
from ..text import listing, suggest
from .build import Builder
from .built import Built


class Result(Mapping[Any, Any]):
    """The outputs of one call, by name or by position. They are the caller's to keep and to change."""

    __slots__ = ("_positions", "_values")

    def __init__(self, positions: Mapping[str, int], values: Sequence[Any]) -> None:
        self._positions, self._values = positions, values

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._values[key]
        if key not in self._positions:
            names = list(self._positions)
            raise KeyError(f"The model has no output {key!r}.{suggest(key, names)} It has {listing(names)}.")
        return self._values[self._positions[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return repr(dict(self))


class CompiledPlan:
    """Call it with the inputs. It is safe from several threads; those of a stateful model take turns."""

    def __init__(self, built: Built) -> None:
        self.plan: Plan = built.plan
        """The plan that runs, after any fallback at compile time."""
        self._built, source = built, built.plan.problem.source
        self._signature = Signature(source)
        self._initial = [source.constant(state.read) for state in source.graph.states]
        self._state, self._state_lock = self._initial, threading.Lock()
        self._shown = len(self.plan.outputs) - len(self._initial)
        self._positions: dict[str, int] = {}
        for position, name in enumerate(self.plan.outputs[: self._shown]):
            self._positions.setdefault(name, position)

    def __call__(self, inputs: Any = None) -> Result:
        """Run once. `inputs` is a dict by name, a list by position, or the array of the only input."""
        return self._call(self._signature.values(inputs), None)

    def map(self, inputs: Iterable[Any], in_flight: int | None = None) -> Iterator[Result]:
        """A result for each item of `inputs`, in order, with each device working on another item.

        `inputs` is read lazily, at most `in_flight` items ahead: by default two for each device.
        A failure is raised at its own item. A stateful model has one item in flight.
        """
        if in_flight is not None and not (isinstance(in_flight, int) and in_flight > 0):
            raise OptionError(f"in_flight is {in_flight!r}. Give a whole number, 1 or more.")
        if isinstance(inputs, Mapping):
            raise OptionError("map takes many inputs, and got one dict. Put it in a list.")

        # Copies, since a generator may fill the same array again while its item is still in flight.
        items = ([owned(value) for value in self._signature.values(item)] for item in inputs)
        ahead = 1 if self._initial else in_flight or 2 * len(self._built.turns) or 1
        return self._built.map(self._call, items, ahead)

    def reset_state(self) -> None:
        """Give the variables of a stateful model their initial values."""
        with self._state_lock:
            self._state = self._initial

    def _call(self, values: list[Any], around: Around | None) -> Result:
        if not self._initial:
            return Result(self._positions, self._built.run(values, around))
        with self._state_lock:
            results = self._built.run([*values, *self._state], around)
            self._state = results[self._shown :]
        return Result(self._positions, results[: self._shown])


def compile_plan(plan: Plan, executor: str = "local", address: str | None = None) -> CompiledPlan:
    return CompiledPlan(build(plan, executor, address))


def build(plan: Plan, executor: str = "local", address: str | None = None) -> Built:
    """Compile a user's plan, and tell the dump and the cache if it had to change."""
    if executor not in ("local", "ray") or (address is not None and executor != "ray"):
        raise OptionError(f"executor is {executor!r}. Use 'local', or 'ray', which alone takes an address.")
    with watching(plan) as watch:
        if executor == "ray":
            from .ray import build_on_ray

            built = build_on_ray(plan, address)
        else:
            built = Builder().build(plan)
        watch.plan = built.plan
    if built.plan is not plan and plan.problem.cache and executor == "local":
        plan.problem.cache.keep_problem(built.plan.problem)
    return built
