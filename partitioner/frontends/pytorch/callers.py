"""Finds the modules whose code is running. After a graph break, dynamo knows a layer but not its place."""

import sys
from collections.abc import Iterator
from types import FrameType

import torch


def running_modules() -> Iterator[torch.nn.Module]:
    """Yield the module of each method on the stack, from the innermost to the one that was compiled."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if "self" in code.co_varnames and isinstance(module := frame.f_locals.get("self"), torch.nn.Module):
            yield original(module)
            if original(module) is not module:
                return
        frame = frame.f_back


def original(module: torch.nn.Module) -> torch.nn.Module:
    """Return the module that `torch.compile` wrapped, or `module` if it is no such wrapper."""
    return module._modules.get("_orig_mod", module)


def module_paths() -> dict[int, str]:
    """Return the path of each module, by its id, within the outermost one that is running."""
    running = list(running_modules())
    return {id(module): path for root in running[-1:] for path, module in root.named_modules()}
