"""The variables of one request."""

from __future__ import annotations

from typing import Any

import numpy as np
import openvino as ov

from ..errors import InputError
from ..formats.openvino.values import to_array, to_tensor
from ..formats.openvino.variables import UNSET
from ..formats.source import Source


class Variables:
    """`values` are replaced after each run, and never written in place."""

    def __init__(self, source: Source) -> None:
        states = source.graph.states
        self.positions = {state.name: at for at, state in enumerate(states)}
        self.initial = [source.constant(state.read) for state in states]
        self.values: list[Any] = list(self.initial)

    def views(self) -> list[VariableState]:
        flags = {name + UNSET for name in self.positions}
        return [VariableState(self, name) for name in self.positions if name not in flags]


class VariableState:
    """As OpenVINO's. Reading `state` gives a copy."""

    def __init__(self, variables: Variables, name: str) -> None:
        self._variables, self.name = variables, name
        self._at, self._flag = variables.positions[name], variables.positions.get(name + UNSET)

    @property
    def state(self) -> ov.Tensor:
        return to_tensor(self._variables.values[self._at])

    @state.setter
    def state(self, tensor: ov.Tensor) -> None:
        array, initial = to_array(tensor), self._variables.initial[self._at]
        if array.ndim != initial.ndim:
            raise InputError(f"Variable {self.name!r} has rank {initial.ndim}, not {array.ndim}. Reshape it.")
        self._variables.values[self._at] = array.astype(initial.dtype)
        if self._flag is not None:
            self._variables.values[self._flag] = np.array(False)

    def reset(self) -> None:
        for at in (self._at, self._flag):
            if at is not None:
                self._variables.values[at] = self._variables.initial[at]
