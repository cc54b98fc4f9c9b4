"""Files that are named after their content, so that writing one never harms a plan that is there."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import SavedPlanError
from ..files import digest, file_digest, flush, scratch_beside

OWN_NAME = re.compile(r"[a-z]+(-\d+)?-[0-9a-f]{16}\.(onnx|xml|bin|pb)|\..*\.[0-9a-f]{12}\.partial(\.\w+)?")
"""What this package calls the files of a plan, and those that it has not finished writing."""

Files = dict[str, dict[str, Any]]
"""For each file's name, its `bytes` and its `xxh3_128`."""


@dataclass
class Folder:
    """A folder that a plan is being written into."""

    path: Path
    files: Files = field(default_factory=dict)

    @contextmanager
    def scratch(self, suffix: str) -> Iterator[Path]:
        """A path to write and then `keep`. It is removed if it was not kept."""
        path = scratch_beside(self.path / f"new{suffix}")
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def keep(self, label: str, *scratches: Path) -> list[str]:
        """Give finished files their names. Those given together share a stem."""
        digests = [file_digest(scratch) for scratch in scratches]
        stem = f"{label}-{digest(''.join(digests).encode())[:16]}"
        for scratch, found in zip(scratches, digests, strict=True):
            self.files[stem + scratch.suffix] = {"bytes": scratch.stat().st_size, "xxh3_128": found}
            flush(scratch)
            scratch.replace(self.path / (stem + scratch.suffix))
        return [stem + scratch.suffix for scratch in scratches]

    def put(self, label: str, suffix: str, data: bytes) -> str:
        with self.scratch(suffix) as scratch:
            scratch.write_bytes(data)
            return self.keep(label, scratch)[0]


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise SavedPlanError(f"it names the file {name!r}, which is not directly inside its folder")


def check_files(folder: Path, files: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise unless each file is there, and is what was written."""
    for name, stated in files.items():
        path = folder / name
        if not path.is_file():
            raise SavedPlanError(f"its file {name!r} is missing")
        if (found := path.stat().st_size) != stated["bytes"]:
            raise SavedPlanError(f"its file {name!r} has {found:,} bytes, not {stated['bytes']:,}")
        if file_digest(path) != stated["xxh3_128"]:
            raise SavedPlanError(f"its file {name!r} is damaged: the checksum differs")


def locate(folder: Path, files: Files, name: str) -> Path:
    """The path of a file that the manifest lists. Nothing else is ever opened."""
    check_name(name)
    if name not in files:
        raise SavedPlanError(f"it refers to {name!r}, which is not among its files")
    return folder / name
