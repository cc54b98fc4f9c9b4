"""Inputs for a plan: read from numpy's files, or generated."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runtime.tensors import is_narrow, numpy_type

from .errors import InputError
from .feed import checked_samples
from .files import replacing
from .graph import ABSENT, Graph, ValueType

if TYPE_CHECKING:
    from .formats.source import Source

FREE_SIZE = 64
"""The size of a dynamic dimension that is not a batch. Most strides and patch sizes divide it."""

_KEEPS_VALUES = frozenset({"Cast", "Convert", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"})


def read_array(path: Path) -> np.ndarray:
    """The array of a `.npy` file. Pickled objects are refused."""
    with _reading(path), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, by name. Pickled objects are refused."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        return {
            member.removesuffix(".npy"): np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for member in archive.namelist()
        }


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An `.npz` file, atomically.

    Types that numpy lacks become float32, and a sequence `name/0`, `name/1`.
    """
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in (pair for entry in arrays.items() for pair in _flat(*entry)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _flat(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(f"{name}/{key}", item)
    elif value is not None:
        array = np.asarray(value)
        yield (
            name,
            array.astype(
                str if array.dtype == object else "f4" if is_narrow(array.dtype.name) else array.dtype
            ),
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{str(path)!r} does not hold plain arrays: {str(error).rstrip('.')}. "
            "Write one array with numpy.save (.npy), or several by name with numpy.savez (.npz)."
        ) from None


def read_samples(paths: Iterable[Path]) -> list[dict[str, np.ndarray]]:
    """One sample for each `.npz` file. A folder stands for its `.npz` files, in the order of their names."""
    samples = []
    for path in paths:
        files = sorted(path.glob("*.npz")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"The folder {str(path)!r} holds no .npz file. Write samples with numpy.savez.")
        samples += [read_arrays(file) for file in files]
    return samples


def full_sample(source: Source, inputs: Any) -> dict[str, Any]:
    """`inputs`, checked, with generated values for those that are left out."""
    if inputs is None or isinstance(inputs, Mapping):
        inputs = generate_inputs(source, given=inputs)
    return checked_samples(source, [inputs])[0]


def generate_inputs(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    given: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """`given`, and a seeded value for each other input that has no default.

    Floats are uniform in [0, 1). Integers that index a table cover its rows; other integers are 1, and
    bools true, which suits masks. Shapes are those of `guess_shapes`.
    """
    graph, inputs = source.graph, dict(given or {})
    known = {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}
    guessed = guess_shapes(graph, {**(shapes or {}), **known})
    random = np.random.default_rng(seed)
    for value in graph.inputs:
        name, kind = graph.value_names[value], graph.types[value]
        if name in inputs or source.has_default(value):
            continue
        if name not in guessed or kind.dtype is None:
            advice = "its shape" if kind.kind == "tensor" and kind.dtype else "a value for it"
            raise InputError(f"Cannot generate the input {name!r} ({kind}). Give {advice}.")
        inputs[name] = _draw(random, kind.dtype, guessed[name], _rows_indexed(graph, value))
    return inputs


def guess_shapes(graph: Graph, known: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """A full shape for each tensor input of known rank.

    A named dimension has one size everywhere, taken from `known` if it occurs there. Other dynamic
    dimensions are 1 if they look like a batch, else `FREE_SIZE`.
    """
    types = {graph.value_names[value]: graph.types[value] for value in graph.inputs}
    named: dict[str, int] = {}
    for name, shape in known.items():
        declared = types.get(name, ValueType()).shape or ()
        named.update((d, size) for d, size in zip(declared, shape, strict=False) if isinstance(d, str))
    shapes = {name: tuple(shape) for name, shape in known.items() if name in types}
    for name, kind in types.items():
        if name not in shapes and kind.kind == "tensor" and kind.shape is not None:
            shapes[name] = tuple(_size(kind.shape, axis, named) for axis in range(len(kind.shape)))
    return shapes


def _size(shape: Sequence[int | str | None], axis: int, named: dict[str, int]) -> int:
    dimension = shape[axis]
    if isinstance(dimension, int):
        return dimension
    first_free = all(isinstance(d, int) for d in shape[:axis])
    if dimension is None:
        return 1 if first_free and axis <= 1 and shape[:axis] != (1,) else FREE_SIZE
    return named.setdefault(dimension, 1 if axis == 0 or "batch" in dimension.lower() else FREE_SIZE)


def _rows_indexed(graph: Graph, value: int) -> int | None:
    """The rows of the smallest table that a Gather looks `value` up in."""
    rows, pending = [], [value]
    while pending:
        index = pending.pop()
        for node in graph.readers[index]:
            table, *rest = graph.reads[node]
            if graph.ops[node] in _KEEPS_VALUES and table == index:
                pending += [written for written in graph.writes[node] if written != ABSENT]
            elif graph.ops[node] == "Gather" and rest[0] == index and (shape := graph.types[table].shape):
                stated = graph.small_constant(rest[1]) if len(rest) > 1 else None
                axis = graph.attributes(node).get("axis", 0) if stated is None else stated.item()
                size = shape[axis]
                rows.append(size if isinstance(size, int) else 1)
    return min(rows, default=None)


def _draw(random: np.random.Generator, dtype: str, shape: tuple[int, ...], rows: int | None) -> np.ndarray:
    if dtype == "string":
        return np.full(shape, "text", dtype=object)
    kind = numpy_type(dtype)
    if "float" in dtype:
        return np.asarray(random.random(shape), kind)
    if dtype in ("uint8", "int8"):
        rows = min(rows or 256, np.iinfo(kind).max + 1)
    return np.asarray(random.integers(0, rows, shape), kind) if rows else np.ones(shape, kind)
