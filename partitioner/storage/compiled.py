"""Stores the blobs of a compiled plan, and its plans for single shapes, beside a saved plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..compile.blobs import Blob, Maker, StoredBlobs, places
from ..core.errors import warn
from ..core.plan import PlanData
from ..model.folder import Folder
from . import schema


@dataclass(frozen=True)
class ToStore:
    """A plan, and a function that gives the blob of each of its subgraphs in order, where there is one."""

    plan: PlanData
    blobs: Callable[[], Iterable[Blob | None]] | None = None
    key: str = ""
    """For a plan of one shape, the text that stands for the shapes."""
    is_whole: bool = True
    """Whether no phase comes before or after it."""


def write_blobs(stored: ToStore, folder: Folder) -> list[schema.Blob | None]:
    """Write the blobs, one at a time. Warn about an accelerator that has none, since it starts slowly."""
    records: list[schema.Blob | None] = []
    for number, blob in enumerate(stored.blobs() if stored.blobs else ()):
        file = blob and folder.put(f"blob-{number:03}", ".bin", blob.read())
        records.append(
            schema.Blob(file, blob.maker.backend, blob.maker.version, blob.maker.hardware)
            if blob and file
            else None
        )
    lacking = {
        subgraph.device: None
        for subgraph, record in zip(stored.plan.subgraphs, records, strict=False)
        if not record
    }
    for device in lacking:
        if stored.plan.problem.target(device).capabilities.kind != "CPU":
            warn(f"{device} gives no compiled form to store, so it compiles again after each load.")
    return records


def read_blobs(plan: PlanData, records: list[schema.Blob | None], folder: Folder) -> StoredBlobs:
    found = {
        place: Blob(Maker(record.backend, record.version, record.hardware), folder.locate(record.file))
        for (_, place), record in zip(places(plan), records, strict=bool(records))
        if record
    }
    return StoredBlobs(plan.problem, found)
