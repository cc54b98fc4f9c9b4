"""A verdict is a device's answer for one node. A decision follows from the verdicts of all devices."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """The cause of a verdict or a decision. Code decides by the cause, never by the words of the reason."""

    SUPPORT = "support"
    """The device's runtime gave this answer."""
    PROFILE = "profile"
    DEFECT = "defect"
    PRECISION = "precision"
    COMPILE_FAILURE = "compile failure"
    ACCURACY = "accuracy"
    MEMORY = "memory"
    PIN = "pin"
    GROUP = "group"
    COST = "cost"
    CONTROL_FLOW = "control flow"


FOUND_BY_TRYING = (Cause.COMPILE_FAILURE, Cause.ACCURACY, Cause.MEMORY)
"""The causes that are found only by trying a plan, after the device has accepted the node."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A device's answer to whether it takes a node, with the reason."""

    accepted: bool
    reason: str
    cause: Cause = Cause.SUPPORT
    last_resort: bool = False
    """The device could get some values wrong, so any other device that takes the node goes first."""
    half: bool = False
    """The device would run the node in the half precision that was asked for."""

    @property
    def reluctant(self) -> bool:
        """Another name for `last_resort`, which the dump and released programs use."""
        return self.last_resort


@dataclass(frozen=True, slots=True)
class Decision:
    """The device that a node goes to, and why."""

    device: str
    cause: Cause
    reason: str
