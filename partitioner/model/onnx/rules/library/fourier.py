"""Holds the rule for DFT."""

import numpy as np

from ..axes import LARGEST_TABLE, take
from ..builder import Builder, Value, require
from ..rule import rule


@rule("DFT")
def dft_as_matmul(g: Builder, x: Value, length: Value | None = None, axis: Value | None = None) -> Value:
    """Write a short DFT as a MatMul with a matrix of sines and cosines."""
    at = (axis.content.item() if axis else g.attributes.get("axis", -2)) % x.rank
    inverse, onesided = g.attributes["inverse"], g.attributes["onesided"]
    given, parts, to_real = x.size(at), x.size(-1), inverse and onesided
    n = length.content.item() if length else 2 * (given - 1) if to_real else given
    read, written = min(given, n // 2 + 1 if to_real else n), n // 2 + 1 if onesided and not inverse else n
    require(at < x.rank - 1 and 0 < read * written * 4 <= LARGEST_TABLE)
    require(not to_real or given == n // 2 + 1, "runtimes differ on a spectrum of another length")
    turns = np.outer(np.arange(read), np.arange(written)) % n / n
    waves = np.exp(2j * np.pi * turns) / n if inverse else np.exp(-2j * np.pi * turns)
    if to_real:  # Most frequencies stand for their mirror images too.
        waves[1 : (n + 1) // 2] *= 2
    by_part = np.stack([waves, waves * 1j][:parts], axis=1)
    matrix = np.stack([by_part.real] if to_real else [by_part.real, by_part.imag], axis=-1)
    order = [*(other for other in range(x.rank - 1) if other != at), at, x.rank - 1]
    sizes = [(x.info.type.shape or ())[other] for other in order[:-2]]
    x, kept = take(x, at, range(read)), [size if isinstance(size, int) else 0 for size in sizes]
    if at != x.rank - 2:
        x = g.Transpose(x, perm=order)
    # QNN refuses a MatMul with a matrix of rank 2 between these two Reshapes.
    ones = [1] * len(kept) if all(kept) else []
    flat = g.Reshape(x, [*kept, read * parts]) @ matrix.reshape(*ones, read * parts, -1)
    result = g.Reshape(flat, [*kept, *matrix.shape[2:]])
    return result if at == x.rank - 2 else g.Transpose(result, perm=np.argsort(order))
