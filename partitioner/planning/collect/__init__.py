"""Turns nodes with devices into subgraphs that can run one after another. It knows no model format."""

from .checker import check
from .collector import STRATEGIES, Collected, collect
from .digraph import partition_graph
from .groups import close_groups
from .rings import Ring
from .slack import Transfer

__all__ = [
    "STRATEGIES",
    "Collected",
    "Ring",
    "Transfer",
    "check",
    "close_groups",
    "collect",
    "partition_graph",
]
