"""Drives an If, a Loop or a Scan from the host, with one executable for each body.

Each driver is itself an executable. It takes the node's operands in the order of the ONNX
specification, then the values that its bodies capture. A body takes its own inputs, then its captures.
Drivers keep nothing between calls, so they are as safe from several threads as their bodies are.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..contract import Executable, Port
from ..tensors import numpy_type, owned


@dataclass(frozen=True)
class Body:
    """A compiled body. `captures` are positions among the driver's inputs."""

    executable: Executable
    captures: tuple[int, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def counter(self, position: int, value: int | bool) -> np.ndarray:
        """Return a Loop's trip number or condition, as a scalar or one element, as the body declares it."""
        port = self.inputs[position]
        return np.full((1,) * len(port.type.shape or ()), value, port.type.dtype)

    def run(self, own: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        return self.executable.run([*own, *(inputs[position] for position in self.captures)])


@dataclass(frozen=True)
class IfDriver:
    """Runs the branch that the condition picks, and only that one."""

    then_branch: Body
    else_branch: Body

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        taken = self.then_branch if _single(inputs[0], "condition") else self.else_branch
        return taken.run((), inputs)


@dataclass(frozen=True)
class LoopDriver:
    """Repeats the body until the trip count is reached or its condition is false. Either may be None."""

    body: Body
    carried: int

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        limit, condition, *state = inputs[: 2 + self.carried]
        trips = itertools.count() if limit is None else range(_single(limit, "trip count"))
        going = True if condition is None else _single(condition, "condition")
        rows: list[list[Any]] = []
        for trip in trips:
            if not going:
                break
            results = self.body.run([self.body.counter(0, trip), self.body.counter(1, True), *state], inputs)
            going, state = _single(results[0], "condition"), results[1 : 1 + self.carried]
            rows.append(results[1 + self.carried :])
        ports = self.body.outputs[1 + self.carried :]
        stacked = [_stack([row[k] for row in rows], port, 0) for k, port in enumerate(ports)]
        return [*(state if rows else map(owned, state)), *stacked]


@dataclass(frozen=True)
class ScanAxis:
    """The axis and the direction in which a Scan goes through an input, or fills an output."""

    axis: int
    backwards: bool


@dataclass(frozen=True)
class ScanDriver:
    """Runs the body once for each slice of the scanned inputs."""

    body: Body
    carried: int
    reads: tuple[ScanAxis, ...]
    writes: tuple[ScanAxis, ...]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        state = list(inputs[: self.carried])
        scanned = [
            np.moveaxis(inputs[self.carried + k], walk.axis, 0)[:: -1 if walk.backwards else 1]
            for k, walk in enumerate(self.reads)
        ]
        lengths = [len(array) for array in scanned]
        if len(set(lengths)) > 1:
            raise ValueError(f"the scanned inputs differ in length: {lengths}")
        rows: list[list[Any]] = []
        for trip in range(lengths[0]):
            results = self.body.run([*state, *(array[trip, ...] for array in scanned)], inputs)
            state = results[: self.carried]
            rows.append(results[self.carried :])
        stacked = [
            _stack([row[k] for row in (rows[::-1] if walk.backwards else rows)], port, walk.axis)
            for k, (walk, port) in enumerate(zip(self.writes, self.body.outputs[self.carried :], strict=True))
        ]
        return [*(state if rows else map(owned, state)), *stacked]


@dataclass(frozen=True)
class DriverStep:
    """An executable that fits a driver to the ports of a step, which has each value once and no constants.

    The driver's input `k` is `fixed[k]` if there is one, else the step's input at `positions[k]`.
    `kept` picks the driver's outputs that something reads.
    """

    driver: Executable
    positions: tuple[int | None, ...]
    fixed: Mapping[int, Any]
    kept: tuple[int, ...]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        spread = [self.fixed.get(k) if at is None else inputs[at] for k, at in enumerate(self.positions)]
        results = self.driver.run(spread)
        return [results[position] for position in self.kept]


def _single(value: Any, role: str) -> Any:
    array = np.asarray(value)
    if array.size != 1:
        raise ValueError(f"the {role} must hold one element, but has shape {list(array.shape)}")
    return array.item()


def _stack(rows: Sequence[Any], port: Port, axis: int) -> np.ndarray:
    """Stack rows. No rows give an empty tensor in which each open dimension is 0, as in ONNX Runtime."""
    if rows:
        return np.stack(rows, axis)
    row = [size if isinstance(size, int) else 0 for size in port.type.shape or ()]
    return np.moveaxis(np.empty([0, *row], numpy_type(str(port.type.dtype))), 0, axis)
