"""Lays text out in plain columns."""

import unicodedata
from collections.abc import Container, Sequence

from .text import printable


def table(rows: Sequence[Sequence[str]], right: Container[int] = (), indent: str = "") -> list[str]:
    """Return one line for each row. The columns numbered in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padding = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            pad + c if i in right else c + pad for i, (c, pad) in enumerate(zip(row, padding, strict=True))
        ]
        lines.append(indent + "  ".join(padded).rstrip())
    return lines


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
