"""Split one neural network across several devices, in the fewest subgraphs, and run it as one.

    result = partitioner.partition("model.onnx", devices=["GPU", "CPU"]).compile()({"input": x})

Importing this loads no inference runtime.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import _siblings  # noqa: F401
from .errors import (
    AccuracyError,
    CompileError,
    DeviceError,
    InputError,
    MemoryBudgetError,
    ModelError,
    OptionError,
    PartitionerError,
    PartitionerWarning,
    PinError,
    ProfileError,
    RunError,
    SavedPlanError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from .api import partition
    from .collect import partition_graph
    from .control.branches import find_branches, has_branching
    from .control.lowering import lower_control_flow
    from .devices import Device, available_devices
    from .execution import CompiledPlan
    from .hetero import AsyncInferQueue, Core, compile_model
    from .plan import Plan
    from .precision.conversion import convert_precision
    from .storage.saved import load

_HOMES = {
    "AsyncInferQueue": "hetero",
    "CompiledPlan": "execution",
    "Core": "hetero",
    "Device": "devices",
    "Plan": "plan",
    "available_devices": "devices",
    "compile_model": "hetero",
    "convert_precision": "precision.conversion",
    "find_branches": "control.branches",
    "has_branching": "control.branches",
    "load": "storage.saved",
    "lower_control_flow": "control.lowering",
    "partition": "api",
    "partition_graph": "collect",
}

__all__ = [
    "AccuracyError",
    "AsyncInferQueue",
    "CompileError",
    "CompiledPlan",
    "Core",
    "Device",
    "DeviceError",
    "InputError",
    "MemoryBudgetError",
    "ModelError",
    "OptionError",
    "PartitionerError",
    "PartitionerWarning",
    "PinError",
    "Plan",
    "ProfileError",
    "RunError",
    "SavedPlanError",
    "UnsupportedError",
    "available_devices",
    "compile_model",
    "convert_precision",
    "find_branches",
    "has_branching",
    "load",
    "lower_control_flow",
    "partition",
    "partition_graph",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
