"""The public contract for packages that add devices. docs/backends.md shows a complete one.

A package registers a subclass of `Plugin` under the entry-point group `partitioner.backends`.
"""

from affinity.defects import Defect
from affinity.graph import Node, ValueType
from affinity.rules import Rule
from runtime.contract import (
    Backend,
    Capabilities,
    CompileOptions,
    Executable,
    Exportable,
    Plugin,
    Port,
    Refusal,
    Submodel,
    Unavailable,
)

__all__ = [
    "Backend",
    "Capabilities",
    "CompileOptions",
    "Defect",
    "Executable",
    "Exportable",
    "Node",
    "Plugin",
    "Port",
    "Refusal",
    "Rule",
    "Submodel",
    "Unavailable",
    "ValueType",
]
