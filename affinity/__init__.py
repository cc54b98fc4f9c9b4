"""Holds a model's graph, and chooses a device for each node. It runs nothing and knows no model format."""

from .claims import Claim
from .verdict import Cause, Decision, Verdict

__all__ = ["Cause", "Claim", "Decision", "Verdict"]
