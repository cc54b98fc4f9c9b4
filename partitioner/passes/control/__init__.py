"""Rewrites of control flow: resolving a known If, unrolling a loop, and lowering an If to Where."""

from .rewrite import Outcome, rewrite_control_flow

__all__ = ["Outcome", "rewrite_control_flow"]
