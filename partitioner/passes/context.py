"""The context is what a pass may use beside its problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..compile.compiler import Compiler
from ..compile.program import CompiledProgram
from ..core.plan import PlanData
from ..core.problem import Problem
from ..devices import Backends
from ..planning.support import SupportOracle

if TYPE_CHECKING:
    from ..cache import Cache


@dataclass(frozen=True)
class Context:
    """The open backends, the cache, the user's samples, and a way to compile a plan to measure it."""

    backends: Backends
    cache: Cache | None
    samples: Sequence[Mapping[str, Any]]
    oracle: SupportOracle
    compiler: Compiler
    loop_back: Callable[[PlanData, Context, Sequence[str]], CompiledProgram]

    def build(self, plan: PlanData, also: Sequence[str] = ()) -> CompiledProgram:
        """Compile a plan, with fallback on failure. The program also outputs the values named in `also`."""
        return self.loop_back(plan, self, also)

    def without_samples(self) -> Context:
        """Return the context for the problem of a body, which the model's samples do not fit."""
        return replace(self, samples=())


Pass = Callable[[Problem, Context], Problem]
"""A function that amends a problem. It returns the problem that it was given if it has nothing to do."""
