"""Turns values into plain data that JSON can hold."""

import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def plain(value: Any) -> Any:
    """Return a value as dicts, lists, text and numbers.

    A number that JSON lacks becomes the text `inf` or `nan`. OpenVINO's typed properties become the text that
    it also takes for them.
    """
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.to_string() if hasattr(value, "to_string") else str(getattr(value, "name", value))
