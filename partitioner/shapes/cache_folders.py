"""Keeps the cache's entries for each shape in a folder of their own, so that old shapes can be dropped."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ..plumbing.files import digest

_OWN = re.compile(r"[0-9a-f]{32}")


class CacheFolders:
    """The folders of one model's shapes, of which those that were used last are kept."""

    def __init__(self, parent: Path, most: int) -> None:
        self._parent, self._most = parent, most

    def of(self, key: object) -> Path:
        return self._parent / digest(repr(key).encode())

    def used(self, key: object) -> None:
        """Mark a shape as just used, and delete the oldest ones. Another process may be doing the same."""
        with suppress(OSError):
            os.utime(self.of(key))
            folders = [each for each in self._parent.iterdir() if _OWN.fullmatch(each.name)]
            for old in sorted(folders, key=lambda each: -each.stat().st_mtime_ns)[self._most :]:
                shutil.rmtree(old, ignore_errors=True)
