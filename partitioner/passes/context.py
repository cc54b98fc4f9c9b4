"""What a pass may use beside its problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    """The open devices, the cache, the user's samples, and a way to try a plan."""

    backends: Backends
    cache: Cache | None
    samples: Sequence[Mapping[str, Any]]
    oracle: SupportOracle
    compiler: Compiler
    loop_back: Callable[[PlanData, Context, Sequence[str]], CompiledProgram]

    def build(self, plan: PlanData, also: Sequence[str] = ()) -> CompiledProgram:
        """Compile a plan through the driver's loop back. The program also gives the values in `also`."""
        return self.loop_back(plan, self, also)


Pass = Callable[[Problem, Context], Problem]
"""One step on the way to a plan. It returns the problem that it was given if it has nothing to do."""
