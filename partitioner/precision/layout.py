"""Which nodes and which crossing values of a placement are half, and the submodels that follow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from runtime import Submodel

from ..planning.cutting import HALF_TYPES
from ..planning.problem import Problem


@dataclass(frozen=True)
class Layout:
    kept: Mapping[str, Collection[str]]
    """For each precision in use, the nodes, at any depth, that do not take it."""
    crossing: Mapping[str, str]
    """The type of each value that is written and read in half alone."""
    converter: Callable[[Submodel, str, Collection[str], Collection[str]], Submodel]

    def convert(self, submodel: Submodel, precision: str, crossing: bool) -> Submodel:
        """A fresh cut in `precision`. Without `crossing`, its ports keep the model's types."""
        return self.converter(submodel, precision, self.kept[precision], self.crossing if crossing else ())


def half_layout(problem: Problem, devices: Mapping[int, str]) -> Layout:
    """For placed nodes on `devices`. Linear."""
    cuts: Any
    if problem.source.format == "onnx":
        from . import onnx_cuts as cuts
    else:
        from . import openvino_cuts as cuts
    names, kept, crossing = problem.source.graph.names, {}, dict[str, str]()
    for precision in sorted({target.precision for target in problem.targets if target.precision}):
        columns = {t.name: problem.verdicts[t.name] for t in problem.targets if t.precision == precision}
        whole = {
            names[n] for n, device in devices.items() if device not in columns or not columns[device][n].half
        }
        kept[precision], values = cuts.settle(problem.source, precision, whole, problem.held)
        crossing |= dict.fromkeys(values, HALF_TYPES[precision])
    return Layout(kept, crossing, cuts.converter())
