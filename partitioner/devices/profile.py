"""Reads profile files, each of which describes a `Device` in TOML."""

import codecs
import os
from pathlib import Path

from ..core import device_fields as fields
from ..core.device import READERS, Device
from ..core.errors import DeviceError, ProfileError
from ..plumbing.text import suggest

FORMAT = 1
MAX_BYTES = 1 << 20
EXAMPLE = "example:"


def example_profiles() -> dict[str, Path]:
    """Return the paths of the profiles that come with the package, by their names (`example:NAME`)."""
    return {EXAMPLE + path.stem: path for path in sorted(Path(__file__).with_name("profiles").glob("*.toml"))}


def load_profile(path: str | os.PathLike[str]) -> Device:
    """Return the device that a file, or `example:NAME`, describes. Its name defaults to the file's."""
    import tomllib

    typed = os.fspath(path)
    examples = example_profiles()
    if typed.lower().startswith(EXAMPLE) and typed.lower() not in examples:
        raise ProfileError(f"There is no profile {typed!r}. The examples are {', '.join(examples)}.")
    file = examples.get(typed.lower()) or Path(os.path.expanduser(typed))
    try:
        stated = fields.mapping(tomllib.loads(_read(file)))
        for key in [key for key in stated if key.lower() == "format"]:
            _check_format(fields.within(key, fields.whole, stated[key]))
        found = fields.table(stated, {"format": fields.whole, **READERS})
        found.pop("format", None)
        if "backend" not in found:
            raise fields.FieldError('it names no backend. Add a line such as backend = "ORT:CPU".')
        _check_options(found.get("options", {}))
        return Device(**{"name": file.stem, **found})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ProfileError(
            f"Profile {typed!r} is not valid TOML: {error}. "
            "Text needs straight quotes, and true is in lower case."
        ) from None
    except (fields.FieldError, DeviceError) as error:
        raise ProfileError(f"Profile {typed!r}: {error}") from None
    except OSError as error:
        near = [str(other) for other in file.parent.glob("*.toml")]
        raise ProfileError(
            f"Profile {typed!r} cannot be read: {error.strerror}.{suggest(typed, near)}"
        ) from None


def _read(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise fields.FieldError("it is over 1 MiB, which no profile is. Is this the right file?")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise fields.FieldError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def _check_format(version: int) -> None:
    if version != FORMAT:
        raise fields.FieldError(
            f"it has format {version}, and this release reads format {FORMAT}. Upgrade hetero-partitioner."
        )


def _check_options(options: dict[str, object]) -> None:
    """Raise if a profile's key is under [options], which in TOML takes all the keys that follow it."""
    for key in options:
        if key in READERS and key != "precision":  # Some providers have an option of that name.
            raise fields.FieldError(f"{key!r} stands under [options]. Move it above the first table.")
