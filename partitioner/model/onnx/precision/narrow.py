"""Stores float32 weights in a half type, a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import TensorProto

from runtime.onnx_model import extent, is_external, set_extent

from ....core.errors import ModelError
from ..weights import tensor_array
from .halves import HalfType

_PIECE = 2**22
_PAGE = 4096


@dataclass
class SpillFile:
    """A file that takes the half copies of external weights, each once, so that memory holds none."""

    path: Path
    written: dict[tuple[str, int, int, HalfType], tuple[int, int, float]] = field(default_factory=dict)


def narrow(tensor: TensorProto, half: HalfType, spill: SpillFile | None = None) -> float:
    """Convert `tensor` in place. Return the largest magnitude that had to be clamped, or 0.

    Infinities and NaN stay. An external weight goes to `spill` if there is one, else into the proto.
    """
    if spill and is_external(tensor):
        key = (*extent(tensor), half)
        if key not in spill.written:
            with spill.path.open("ab") as file:
                file.write(bytes(-file.tell() % _PAGE))  # Aligned, so that it can be mapped.
                offset, clamped = file.tell(), 0.0
                for piece in pieces(tensor):
                    data, excess = _narrowed(piece, half)
                    file.write(data)
                    clamped = max(clamped, excess)
                spill.written[key] = offset, file.tell() - offset, clamped
        offset, length, clamped = spill.written[key]
        set_extent(tensor, str(spill.path), offset, length)
    else:
        parts = [_narrowed(piece, half) for piece in pieces(tensor)]
        for stale in ("float_data", "external_data", "data_location"):
            tensor.ClearField(stale)
        tensor.raw_data = b"".join(data for data, _ in parts)
        clamped = max((excess for _, excess in parts), default=0.0)
    tensor.data_type = half.code
    return clamped


def pieces(tensor: TensorProto) -> Iterator[np.ndarray]:
    """Yield a float32 weight in pieces. They are read, not mapped, so that their memory is freed."""
    if not is_external(tensor):
        numbers = tensor_array(tensor).reshape(-1)
        yield from (numbers[start : start + _PIECE] for start in range(0, numbers.size, _PIECE))
        return
    path, offset, length = extent(tensor)
    for start in range(0, length // 4, _PIECE):
        count = min(_PIECE, length // 4 - start)
        piece = np.fromfile(path, "<f4", count, offset=offset + 4 * start)
        if piece.size < count:
            raise ModelError(f"{path!r} ends before weight {tensor.name!r} does. Restore that file.")
        yield piece


def _narrowed(numbers: np.ndarray, half: HalfType) -> tuple[bytes, float]:
    sizes = np.abs(numbers)
    beyond = (sizes > half.largest) & (sizes < np.inf)
    excess = float(sizes.max(where=beyond, initial=0.0))
    if excess:
        numbers = np.where(beyond, np.copysign(np.float32(half.largest), numbers), numbers)
    with np.errstate(invalid="ignore", under="ignore"):
        return numbers.astype(half.numpy).tobytes(), excess
