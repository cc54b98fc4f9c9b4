"""The graph of a model, and the choice of a device for each node. It runs nothing and knows no format."""

from .claims import Claim
from .verdict import Cause, Decision, Verdict

__all__ = ["Cause", "Claim", "Decision", "Verdict"]
