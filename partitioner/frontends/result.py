"""Holds the outputs that a compiled plan returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..model.torch_tensors import as_tensor
from ..plumbing.text import listing, suggest


class Result(Mapping[Any, Any]):
    """The outputs of one call, by name or by position. They are the caller's to keep and to change."""

    __slots__ = ("_positions", "_values")

    def __init__(self, positions: Mapping[str, int], values: Sequence[Any], tensors: bool = False) -> None:
        self._positions, self._values = positions, [as_tensor(each) for each in values] if tensors else values

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._values[key]
        if key not in self._positions:
            names = list(self._positions)
            raise KeyError(f"The model has no output {key!r}.{suggest(key, names)} It has {listing(names)}.")
        return self._values[self._positions[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return repr(dict(self))
