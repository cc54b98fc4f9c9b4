"""Passes on the progress reports of long work. Nothing is shown unless a front end listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def report(doing: str, done: int = 0, total: int = 0) -> None:
    """Tell the listener, if there is one, what is being done. A `total` of 0 means that it is unknown."""
    if listener := _listener.get():
        listener(doing, done, total)


def has_listener() -> bool:
    return _listener.get() is not None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the reports of the enclosed work to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
