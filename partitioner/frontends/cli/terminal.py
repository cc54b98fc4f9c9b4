"""Prints the command's results on stdout, and its progress, warnings and errors on stderr."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from ...core.errors import PartitionerWarning
from ...plumbing.progress_bar import make_room, progress_bar
from ...plumbing.text import printable


def say(text: str = "") -> None:
    """Print a result. Markup is not interpreted, and control characters other than line ends are escaped."""
    _write(text, sys.stdout)


def say_json(data: Any) -> None:
    """Print a result as JSON, in ASCII."""
    say(json.dumps(data, indent=2))


def complain(text: str) -> None:
    """Print to stderr, as `say` does to stdout."""
    _write(text, sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    make_room()
    safe = "\n".join(printable(line) for line in text.split("\n"))
    encoding = stream.encoding or "utf-8"
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def plain_output() -> Iterator[None]:
    """Show each warning as one plain message, and progress if stderr is a terminal."""
    with warnings.catch_warnings(), progress_bar(after=0):
        warnings.simplefilter("default", PartitionerWarning)
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        yield
