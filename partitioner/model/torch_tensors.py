"""Views torch's tensors as arrays, and arrays as tensors, without a copy. It never imports torch."""

import sys
from typing import Any

import numpy as np

from runtime.tensors import is_narrow, numpy_type

from ..core.errors import InputError

FROM_TORCH = "torch:"
"""Starts the name of a model that was exported here, so that a saved plan still knows where it came from."""


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def input_array(name: str, tensor: Any) -> np.ndarray:
    """Return the array of a caller's tensor. Raise `InputError` if a gradient would be lost."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InputError(
            f"Input {name!r} requires a gradient, and a plan computes none. "
            "Call it under torch.no_grad(), or detach the tensor."
        )
    return as_array(name, tensor)


def as_array(name: str, tensor: Any) -> np.ndarray:
    """Return an array over the memory of a dense tensor on the CPU."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise InputError(
            f"{name!r} is a {tensor.layout} tensor on {tensor.device}, and plans read dense tensors in the "
            "host's memory. Convert it with cpu() or to_dense()."
        )
    try:
        return tensor.numpy(force=True)
    except TypeError:  # numpy lacks the type.
        dtype = str(tensor.dtype).removeprefix("torch.")
        if not is_narrow(dtype):
            raise InputError(f"{name!r} has the type {dtype}, which plans lack. Convert it.") from None
        bits = getattr(torch, f"uint{8 * tensor.element_size()}")
        return tensor.detach().view(bits).numpy().view(numpy_type(dtype))


def as_tensor(array: np.ndarray) -> Any:
    """Return a tensor over the memory of an array."""
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin != 2:  # 2 stands for a type that a library has added to numpy.
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"uint{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))
