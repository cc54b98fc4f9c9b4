"""Writing files so that a reader, or a crash, sees the old content or the new and never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def scratch_beside(path: Path) -> Path:
    """An unused hidden name in the folder of `path`, with the same suffix."""
    return path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:12]}.partial{path.suffix}")


def flush(path: Path) -> None:
    """Return once the file's content is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path to write, which takes the place of `path` if the block succeeds.

    Missing folders are made, and a link is written through. A device or a pipe cannot be replaced,
    so it is given as it is.
    """
    path = Path(path)
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Make `data` the content of `path` in one step. Text is written as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
