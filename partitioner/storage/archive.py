"""Packs a saved plan into one uncompressed zip archive, for exported models and pickled plans."""

from __future__ import annotations

import io
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..core.errors import SavedPlanError
from ..core.model import Model
from ..core.plan import PlanData
from ..driver import Driver
from ..model.folder import check_name
from ..plumbing.files import TemporaryFolder
from . import manifest, schema
from .compiled import ToStore
from .saved import SavedPlan, save

_folders: WeakKeyDictionary[Model, TemporaryFolder] = WeakKeyDictionary()
"""The temporary folder of each model, kept alive for as long as the model reads its weights there."""


def write_archive(plan: PlanData, stream: io.BytesIO, hetero: schema.Hetero | None = None) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="partitioner-") as folder,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        save(ToStore(plan), folder, hetero)
        for path in sorted(Path(folder).iterdir()):
            archive.write(path, path.name)


class ArchivedPlan(SavedPlan):
    """A saved plan that is unpacked into a temporary folder."""

    def __init__(self, content: bytes | memoryview, what: str) -> None:
        self._temporary = TemporaryFolder()
        with manifest.reading(what):
            try:
                _extract(io.BytesIO(content), self._temporary.path)
            except (zipfile.BadZipFile, EOFError) as error:
                raise SavedPlanError(f"it is truncated or damaged: {error}") from None
        super().__init__(self._temporary.path, what)

    def plan(self, driver: Driver, core: Any = None) -> PlanData:
        plan = super().plan(driver, core)
        _folders.update({part.model: self._temporary for part in plan.walk()})
        return plan


def _extract(stream: io.BytesIO, folder: Path) -> None:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            check_name(member.filename)
            if member.compress_type != zipfile.ZIP_STORED:
                raise SavedPlanError(f"its file {member.filename!r} is compressed, which no export is")
            with archive.open(member) as source, (folder / member.filename).open("wb") as target:
                shutil.copyfileobj(source, target)
