"""The user's wishes about a plan, apart from the model and the devices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

STRATEGIES = ("fewest", "connected")
OBJECTIVES = ("priority", "latency", "throughput")


@dataclass(frozen=True)
class Options:
    """The checked arguments of `partition()` that solving a problem needs."""

    pins: Mapping[str, str] = field(default_factory=dict)
    """For each pattern of nodes, the device as the user typed it."""
    strategy: str = "fewest"
    objective: str = "priority"
    tolerance: float | None = None
    strict: bool = False
    trust_pins: bool = False
    """The pins are the affinities in the model. If they cover every node, no device is asked."""
