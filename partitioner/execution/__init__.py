"""Compiling a plan, and the result that users call."""

from .compiled import CompiledPlan, compile_plan

__all__ = ["CompiledPlan", "compile_plan"]
