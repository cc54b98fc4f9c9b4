"""Writes and checks the envelope of a saved plan's manifest: its format, its version and its checksum."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from ..core.errors import DeviceError, PartitionerError, SavedPlanError
from ..model.folder import check_name
from ..plumbing.files import digest
from .schema import FORMAT, VERSION

NAME = "plan.json"


class NewerVersion(SavedPlanError):
    """The manifest has a newer version of the format than this release can read."""


def sealed(content: Mapping[str, Any]) -> bytes:
    """Return the bytes of a manifest that holds `content`, with one line for each key."""
    whole = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content), **content}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in whole.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def opened(data: bytes) -> dict[str, Any]:
    """Check a manifest, and return its content. Its layout, line ends and byte-order mark do not matter."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SavedPlanError(f"its manifest is damaged, and no JSON: {error}") from None
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise SavedPlanError("its manifest is damaged, or is another program's")
    version, checksum = content.pop("version", None), content.pop("checksum", None)
    if isinstance(version, int) and version > VERSION:
        raise NewerVersion(f"it has format version {version}, and this release reads up to {VERSION}")
    for name in content.get("files", ()):
        check_name(name)
    if version != VERSION or checksum != _checksum(content):
        raise SavedPlanError("its manifest is damaged or was edited: the checksum differs")
    return content


def is_manifest(start: bytes) -> bool:
    """Tell whether a file that starts with these bytes is a manifest, even a damaged or newer one."""
    return json.dumps(FORMAT).encode() in start


def _checksum(content: Mapping[str, Any]) -> str:
    return digest(json.dumps(content, separators=(",", ":")).encode())


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn any error that bad stored data causes in the block into a `SavedPlanError` that names `what`."""
    try:
        yield
    except NewerVersion as error:
        raise SavedPlanError(f"{what} cannot be opened: {error}. Upgrade hetero-partitioner.") from None
    except DeviceError as error:
        raise SavedPlanError(f"{what} cannot be opened. {error}") from error
    except (PartitionerError, OSError) as error:
        cause = str(error).rstrip(".")
        raise SavedPlanError(f"{what} cannot be opened: {cause}. Copy or save it again.") from error
    except (
        msgspec.ValidationError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise SavedPlanError(
            f"{what} cannot be opened: it does not follow the format ({error!r}). Copy or save it again."
        ) from error
