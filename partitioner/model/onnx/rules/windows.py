"""Works out where the sliding windows of a pooling node lie."""

from dataclasses import dataclass

import numpy as np

from affinity.graph import Node

from .axes import LARGEST_TABLE
from .builder import NotApplicable, require


@dataclass(frozen=True)
class Windows:
    """The windows along one axis of the input."""

    axis: int
    length: int
    count: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def taps(self) -> np.ndarray:
        """The positions that each window reads, one row for each. The input's first element is at 0."""
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    @property
    def inside(self) -> np.ndarray:
        """Which of the taps read the input, and not the padding."""
        return (self.taps >= 0) & (self.taps < self.length)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input. In ceil mode, this may be more than is padded."""
        return max(int(self.taps[-1, -1]) + 1 - self.length, 0)


def windows_of(node: Node) -> list[Windows]:
    """Return the windows along each axis but batch and channels. The rule is given up if one is open."""
    attributes, shape = node.attributes, node.inputs[0] and node.inputs[0].shape
    kernels = attributes["kernel_shape"]
    rank, automatic = len(kernels), attributes.get("auto_pad", "NOTSET")
    if not shape or len(shape) != rank + 2:
        raise NotApplicable("a rank is unknown")
    found = []
    for at, (length, kernel) in enumerate(zip(shape[2:], kernels, strict=True)):
        if not isinstance(length, int):
            raise NotApplicable("a dimension is open")
        stride, dilation = ((attributes.get(name) or [1] * rank)[at] for name in ("strides", "dilations"))
        span = (kernel - 1) * dilation + 1
        before, after = (attributes.get("pads") or [0] * 2 * rank)[at::rank]
        if automatic.startswith("SAME"):
            both = (-(-length // stride) - 1) * stride + span - length
            require(both >= -1, "runtimes differ on automatic padding that is negative")
            before = (max(both, 0) + (automatic == "SAME_LOWER")) // 2
            after = max(both, 0) - before
        room = length + before + after - span
        require(length > 0 and room >= 0, "no window fits")
        count = room // stride + 1
        if attributes.get("ceil_mode") and room % stride:
            count += 1
        if attributes.get("ceil_mode") and (count - 1) * stride >= before + length:
            count -= 1
        require(count * kernel <= LARGEST_TABLE, "the windows are too many")
        found.append(Windows(at + 2, length, count, kernel, stride, dilation, before, after))
    declared = node.outputs[0] and node.outputs[0].shape
    agrees = not declared or all(declared[each.axis] in (None, each.count) for each in found)
    require(agrees, "runtimes differ on a window that starts in the padding")
    require(all(each.inside.any(axis=1).all() for each in found), "a window holds nothing but padding")
    return found
