"""Notices that the tensors which a plan holds as weights have changed."""

import weakref
from collections.abc import Hashable

import numpy as np
import torch
import xxhash

from ...model.torch_tensors import as_array


def content_stamp(name: str, tensor: torch.Tensor) -> Hashable:
    """Return a checksum. Nothing less notices a write through `.data` or numpy. O(size)."""
    return xxhash.xxh3_64_intdigest(as_array(name, tensor).ravel("K").view(np.uint8).data)


def version_stamp(name: str, tensor: torch.Tensor) -> Hashable:
    """Return what changes if a tensor is replaced, or if autograd sees a write to it. O(1)."""
    if (
        tensor.is_inference() or tensor.ndim == 0
    ):  # The first kind counts no writes, and floats are made anew.
        return content_stamp(name, tensor)
    # A storage's weak reference keeps a later tensor at the same address from passing for this one.
    return weakref.ref(tensor.untyped_storage()), tensor.data_ptr(), tensor._version
