"""Runs each program by itself and under `partitioner exec`, and prints a table. It fails on a difference.

A program knows nothing of partitioner. Its last line is JSON: an `answer` that must stay the same, and
`numbers` that may differ by rounding.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from partitioner.verify.error import relative_error
from tools import models

_PROGRAMS = Path(__file__).with_name("programs")
_BOUNDS = {"ORT:WEBGPU": 1e-3, "ORT:QNN": 5e-2}
"""The relative error allowed on each device. Qualcomm's NPU computes in float16."""
_ROW = re.compile(r"^(O[RV]T?:\w+)(?: \(.*?\))? +([\d,]+) +[\d.<>]+%", re.MULTILINE)
"""A device and its number of nodes, in the summary of a plan."""


class Case(NamedTuple):
    program: str
    arguments: Callable[[], list[Path]] = list
    devices: tuple[str, ...] = tuple(_BOUNDS)


def made(name: str, make: Callable[[Path], object]) -> Path:
    """A folder in the download cache, which `make` fills if it is absent."""
    folder = models.cache_folder() / "libraries" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".making-", dir=folder.parent) as scratch:
            (fresh := Path(scratch, name)).mkdir()
            make(fresh)
            fresh.rename(folder)
    return folder


def babble(folder: Path) -> None:
    """Write two utterances of Piper between pauses, over faint noise, at 16 kHz."""
    import onnxruntime
    from scipy.signal import resample_poly

    piper, silence = onnxruntime.InferenceSession(models.fetch("piper")), np.zeros(16000)
    spoken = (piper.run(None, models.sample_inputs("piper", seed))[0].ravel() for seed in (0, 1))
    first, second = (resample_poly(each, 16000, 22050) for each in spoken)
    speech = np.concatenate([silence, first, silence, second, silence])
    noise = np.random.default_rng(0).normal(0, 3e-3, speech.shape)
    np.save(folder / "speech.npy", (speech + noise).astype(np.float32))


def exported(repository: str, task: str) -> list[Path]:
    command = [str(Path(sys.executable).with_name("optimum-cli")), "export", "onnx", "-m", repository]
    return [made(Path(repository).name, lambda folder: run([*command, "--task", task, folder]))]


CASES = {
    "rapidocr": Case("read_text.py"),
    "magika": Case("identify_files.py"),
    "silero-vad": Case("find_speech.py", lambda: [made("speech", babble) / "speech.npy"]),
    "optimum-encoder": Case(
        "embed.py", lambda: exported("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction")
    ),
    "optimum-decoder": Case(
        "continue_text.py",
        lambda: exported("distilbert/distilgpt2", "text-generation-with-past"),
        ("ORT:WEBGPU",),
    ),
}


def run(command: list[str | Path]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exits with {done.returncode}:\n{done.stderr[-4000:]}")
    return done


def check(name: str, case: Case) -> bool:
    """Print one row for each device, and tell whether all are right."""
    program, right = [_PROGRAMS / case.program, *case.arguments()], True
    usual = json.loads(run([sys.executable, *program]).stdout.splitlines()[-1])
    print(f"{name} answers {usual['answer']}", file=sys.stderr)
    for device in case.devices:
        flags = ["-d", f"{device},ORT:CPU", "--show-plans"]
        done = run([sys.executable, "-m", "partitioner", "exec", *flags, *program])
        ours = json.loads(done.stdout.splitlines()[-1])
        rows = [(where, int(nodes.replace(",", ""))) for where, nodes in _ROW.findall(done.stderr)]
        there, total = sum(nodes for where, nodes in rows if where == device), sum(n for _, n in rows)
        same = ours["answer"] == usual["answer"]
        error = relative_error([np.array(ours["numbers"])], [np.array(usual["numbers"])])
        answer = "The same" if same else f"**Differs:** {ours['answer']}"
        print(f"| {name} | `{device}` | {there:,} of {total:,} | {answer} | {error:.0e} |", flush=True)
        right &= same and there > 0 and error <= _BOUNDS[device]
    return right


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"There is no library {min(unknown)!r}. Choose from {', '.join(CASES)}.")
    print("| Library | Device | Nodes there | Answer | Relative error |\n|---|---|---|---|---|")
    results = [check(name, CASES[name]) for name in sys.argv[1:] or CASES]
    sys.exit(not all(results))
