"""An exported model: the files of a saved plan in one uncompressed zip archive."""

from __future__ import annotations

import io
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino as ov

from ..errors import SavedPlanError
from ..execution.compiled import build
from ..plan import Plan
from ..storage import manifest
from ..storage.folder import check_name
from ..storage.saved import load_with, save
from .compiled import CompiledModel
from .config import settings
from .ports import Ports

_ZIP = b"PK\x03\x04"


def export_model(plan: Plan, front: dict[str, Any], stream: io.BytesIO) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="partitioner-") as folder,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        save(plan, folder, {"hetero": front})
        for path in sorted(Path(folder).iterdir()):
            archive.write(path, path.name)


def _content(stream: Any) -> memoryview:
    if isinstance(stream, io.BytesIO):
        return stream.getbuffer()
    return memoryview(stream.data if isinstance(stream, ov.Tensor) else stream)


def is_ours(stream: Any) -> bool:
    return bytes(_content(stream)[: len(_ZIP)]) == _ZIP


def import_model(core: ov.Core, stream: Any, config: Mapping[Any, Any] | None) -> CompiledModel:
    folder = tempfile.TemporaryDirectory(prefix="partitioner-", ignore_cleanup_errors=True)
    with manifest.reading("The exported model"):
        try:
            _extract(io.BytesIO(_content(stream)), Path(folder.name))
        except (zipfile.BadZipFile, EOFError) as error:
            raise SavedPlanError(f"it is truncated or damaged: {error}") from None

    def options_for(content: dict[str, Any]) -> dict[str, Any]:
        device = f"HETERO:{content['hetero']['priorities']}"
        targets = settings(core, device, config, content["model_format"]).targets if config else ()
        return {target.name: target.options for target in targets}

    plan, content = load_with(Path(folder.name), core, options_for)
    with manifest.reading("The exported model"):
        ports, priorities = Ports(content["hetero"]["ports"]), content["hetero"]["priorities"]
    built = build(plan)
    built.keep_alive = folder
    return CompiledModel(built, ports, priorities)


def _extract(stream: io.BytesIO, folder: Path) -> None:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            check_name(member.filename)
            if member.compress_type != zipfile.ZIP_STORED:
                raise SavedPlanError(f"its file {member.filename!r} is compressed, which no export is")
            with archive.open(member) as source, (folder / member.filename).open("wb") as target:
                shutil.copyfileobj(source, target)
