"""Parses the values of flags, as people type them."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import OptionError
from ...model.array_files import read_array, read_arrays


def split_list(typed: Iterable[str] | None) -> list[str]:
    """Split the values of a repeated flag at commas, so that `-d A,B -d C` gives `[A, B, C]`."""
    return [part.strip() for text in typed or () for part in text.split(",") if part.strip()]


def pairs(flag: str, typed: Iterable[str] | None, example: str) -> dict[str, str]:
    """Parse each `KEY=VALUE`. It is split at the last `=`, since a name in a model may hold one."""
    found: dict[str, str] = {}
    for text in typed or ():
        key, _, value = text.rpartition("=")
        value = value.strip()
        if not key or not value:
            raise OptionError(f"{flag} {text!r} needs a name, '=' and a value, as in {flag} {example}.")
        if found.setdefault(key, value) != value:
            raise OptionError(f"{flag} gives {key!r} two values, {found[key]!r} and {value!r}. Keep one.")
    return found


def parse_shapes(typed: Iterable[str] | None) -> dict[str, list[int]]:
    """Parse each `NAME=1,3,224,224`. The form `1x3x224x224`, brackets, and `[]` for a scalar work too."""
    return parse_sizes("--shape", typed, "input=1,3,224,224")


def parse_sizes(flag: str, typed: Iterable[str] | None, example: str) -> dict[str, list[int]]:
    found = {}
    for name, text in pairs(flag, typed, example).items():
        sizes = [size for size in re.split(r"[,x\s]+", text.strip("[]()").lower()) if size]
        if not all(size.isdecimal() for size in sizes):
            raise OptionError(
                f"{flag} for {name!r} is {text!r}. Give whole sizes, as in {example.partition('=')[2]}."
            )
        found[name] = [int(size) for size in sizes]
    return found


def parse_numbers(flag: str, typed: Iterable[str] | None, example: str) -> dict[str, float]:
    """Parse each `NAME=NUMBER`. `true`, `false` and `-inf` are numbers too."""
    found = {}
    for name, text in pairs(flag, typed, example).items():
        try:
            found[name] = float({"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            raise OptionError(f"{flag} for {name!r} is {text!r}. Give one number, as in {example}.") from None
    return found


def parse_constants(typed: Iterable[str] | None) -> dict[str, Any]:
    """Parse each `NAME=VALUE`: a number, `true` or `false`, a list of them, quoted text, or a `.npy` file."""
    return {name: _constant(name, text) for name, text in pairs("--constant", typed, "sr=16000").items()}


def read_inputs(typed: Iterable[str] | None, names: Sequence[str]) -> dict[str, Any]:
    """Read each `FILE.npz` or `NAME=FILE.npy`. A bare `FILE.npy` is the next of `names` without a value."""
    found: dict[str, Any] = {}
    for text in typed or ():
        name, _, file = ("", "", text) if Path(text).exists() else text.rpartition("=")
        if file.lower().endswith(".npz") and not name:
            found |= read_arrays(Path(file))
        elif name := name or next((each for each in names if each not in found), ""):
            found[name] = read_array(Path(file))
        else:
            raise OptionError(f"--input {text!r} is one more than the model takes. Give NAME=FILE.npy.")
    return found


def _constant(name: str, text: str) -> Any:
    if text.lower().endswith(".npy"):
        return read_array(Path(text))
    written = text if '"' in text else text.replace("True", "true").replace("False", "false")
    for attempt in (written, f"[{written}]"):
        try:
            return json.loads(attempt)
        except (ValueError, RecursionError):
            continue
    raise OptionError(
        f"--constant for {name!r} is {text!r}. "
        'Give a number, true or false, a list such as 1,2,3, "quoted text", or a .npy file.'
    )
