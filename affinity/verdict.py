"""A device's answer for one node, and the decision that follows from all the answers."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a device takes a node, and why.

    `cause` is `support`, `profile`, `defect`, `compile failure`, `accuracy` or `memory`. A `reluctant`
    device takes the node, but could get some values wrong: any other device that takes it goes first.
    """

    accepted: bool
    reason: str
    cause: str = "support"
    reluctant: bool = False
    half: bool = False
    """The device would run it in the half precision that was asked for."""


@dataclass(frozen=True, slots=True)
class Decision:
    """Where a node goes.

    `cause` is `support`, `pin`, `group`, `compile failure`, `accuracy`, `cost`, `memory` or `control flow`.
    """

    device: str
    cause: str
    reason: str
