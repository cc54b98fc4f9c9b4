"""Prints the command's results on stdout, and its progress, warnings and errors on stderr."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ...core.errors import PartitionerWarning
from ...plumbing import progress
from ...plumbing.text import printable

_bar: ContextVar[Progress | None] = ContextVar("bar", default=None)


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
    if (bar := _bar.get()) and bar.live.is_started:
        bar.stop()
    safe = "\n".join(printable(line) for line in text.split("\n"))
    encoding = stream.encoding or "utf-8"
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def plain_output() -> Iterator[None]:
    """Show each warning as one plain message, and progress if stderr is a terminal."""
    with warnings.catch_warnings(), _progress():
        warnings.simplefilter("default", PartitionerWarning)
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        yield


@contextmanager
def _progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("")

    def show(doing: str, done: int, total: int) -> None:
        # Set the total directly, since `update` cannot clear it. A bar without a total pulses.
        bar.tasks[0].total = total or None
        text = f"{doing} ({done:,} of {total:,})" if total else doing
        bar.update(task, description=printable(text), completed=min(done, max(total - 0.001, 0)))
        bar.start()

    token = _bar.set(bar)
    try:
        with progress.listening(show):
            yield
    finally:
        _bar.reset(token)
        if bar.live.is_started:
            bar.stop()
