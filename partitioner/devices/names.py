"""Device lists and names as people type them."""

import os
import re
from collections.abc import Iterable, Mapping

from ..errors import DeviceError
from .device import Device
from .profile import EXAMPLE, load_profile

DeviceList = str | Device | os.PathLike[str] | Iterable[str | Device | os.PathLike[str]]

_RUNTIMES = {"OV": "OV", "OPENVINO": "OV", "ORT": "ORT", "ONNXRUNTIME": "ORT"}
_PROVIDER = "EXECUTIONPROVIDER"
_PADDING = " \t\r\n\ufeff\u200b\xa0'\""


def canonical(typed: str) -> str:
    """`ort: cuda.1` as `ORT:CUDA.1`, `CUDAExecutionProvider` as `ORT:CUDA`. A bare name stays bare."""
    name = "".join(typed.strip(_PADDING).upper().split())
    runtime, colon, rest = name.partition(":")
    if colon and runtime in _RUNTIMES:
        return f"{_RUNTIMES[runtime]}:{rest.replace(_PROVIDER, '')}"
    return f"ORT:{name.replace(_PROVIDER, '')}" if _PROVIDER in name else name


def qualified(name: str) -> str:
    """A canonical name with its runtime. A bare one is OpenVINO's."""
    return name if name.startswith(("OV:", "ORT:")) else f"OV:{name}"


def entries(devices: DeviceList) -> list[str | Device]:
    """The list in order: each entry a name as typed, or a `Device`. Profiles are read here."""
    if isinstance(devices, str | Device | os.PathLike):
        devices = [devices]
    if not isinstance(devices, Iterable) or isinstance(devices, set | frozenset | Mapping | bytes):
        raise DeviceError(
            "devices must be a list in order of priority, such as ['GPU', 'CPU'], "
            f"not a {type(devices).__name__}."
        )
    found: list[str | Device] = []
    for entry in devices:
        if isinstance(entry, Device):
            found.append(entry)
        elif isinstance(entry, os.PathLike):
            found.append(load_profile(entry))
        elif isinstance(entry, str):
            found.extend(load_profile(word) if _is_profile(word) else word for word in _words(entry))
        else:
            raise DeviceError(f"A device is a name, a Device or the path of a profile, not {entry!r}.")
    if not found:
        raise DeviceError("The list of devices is empty. Name at least one, such as 'CPU'.")
    return found


def _is_profile(word: str) -> bool:
    return word.lower().endswith(".toml") or word.lower().startswith(EXAMPLE) or "/" in word or "\\" in word


def _words(text: str) -> list[str]:
    text = text.strip(_PADDING)
    if _is_profile(text) and os.path.isfile(text):
        return [text]
    words: list[str] = []
    for part in re.split(r"[,;\r\n]", re.sub(r"(?i)^hetero\s*:", "", text)):
        part = part.strip(_PADDING)
        words.extend([part] if _is_profile(part) else re.sub(r"\s*:\s*", ":", part).split())
    return words
