"""Real models for tests. A test skips, with the reason, where its model cannot be had."""

from pathlib import Path

import pytest

from tools.models import SHARED, Absent, fetch, sample_inputs

__all__ = ["model_path", "sample_inputs", "shared_file"]


def model_path(name: str) -> Path:
    """The file of `minilm`, `minilm_quantized`, `piper`, `silero`, `ppocr` or `yolo`."""
    try:
        return fetch(name)
    except Absent as error:
        pytest.skip(str(error))


def shared_file(relative: str) -> Path:
    """A file of the optional folder of other projects' data, such as `cases/hetero_graphs.json`."""
    if not (SHARED / relative).exists():
        pytest.skip(f"{SHARED / relative} is absent; set PARTITIONER_SHARED to its folder")
    return SHARED / relative
