"""Put models of the zoo on an accelerator, with our partitioner and with ONNX Runtime's, and compare."""

import argparse
import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import partitioner
from tools import zoo

from .child import Child, Failed, once
from .zoo_sides import Ours, Theirs

DEVICES = ("ORT:QNN", "ORT:WEBGPU")
SIDES = {"ours": Ours, "theirs": Theirs}
HEADER = [
    *("Model", "Device", "Pieces on it, of all: ours", "ONNX Runtime's", "Arithmetic on it: ours", "Its"),
    *("Error: ours", "Its", "Seconds: ours", "Its", "Ratio", "Nodes rewritten"),
    *("Left to the CPU: by us", "By it"),
]

Measured = dict[str, Any]


def measure(side: type, *case: Any, steps: Sequence[str] = ("build", "split", "errors")) -> Measured:
    """The result of each step. If one fails, the earlier results stay, and `failure` says why."""
    found: Measured = {}
    try:
        child = Child(side, *case)
        for step in steps:
            found[step] = child.ask(step)
        with suppress(OSError):  # All is measured, even if the child crashes as it ends.
            child.__exit__()
    except Failed as failure:
        found["failure"] = str(failure)
    return found


def compare(name: str, device: str, sides: Sequence[str], rounds: int) -> dict[str, Measured]:
    """Measure each side. Further rounds, in which the sides take turns, only refine the time."""
    print(f"  {name} on {device}", file=sys.stderr, flush=True)
    try:
        case = zoo.fetch(name), zoo.inputs(name), device
    except zoo.Absent as absent:
        print(absent, file=sys.stderr)
        return {side: {"failure": "the model is absent"} for side in sides}
    found = {side: measure(SIDES[side], *case) for side in sides}
    times = {side: [found[side]["build"]] for side in sides if "build" in found[side]}
    for side in list(times) * (rounds - 1):
        again = measure(SIDES[side], *case, steps=["build"])
        times[side].append(again.get("build", math.inf))
    for side in sides:
        if side in times:
            found[side]["build"] = statistics.median(times[side])
        if "failure" in found[side]:
            print(f"    {side} failed: {found[side]['failure']}", file=sys.stderr, flush=True)
    return found


def cells(found: Measured) -> list[str]:
    """Pieces, share, errors, seconds and ops left to the CPU. A failure stands in the first cell it cost."""
    failed = ""
    if "failure" in found:
        words = found["failure"].rpartition(" : ")[2].replace("|", "/").replace("`", "'")
        failed = f"fails: `{words[:70]}`"
    seconds = f"{found['build']:.2f}" if "build" in found else ""
    if "split" not in found:
        return [failed, "", "", seconds, ""]
    split = found["split"]
    left = ", ".join(op if count == 1 else f"{count} {op}" for op, count in _commonest(split["left"]))
    return [
        "{} of {}".format(*split["pieces"]),
        f"{math.floor(split['share'] * 1000) / 10:g}%",  # Rounded down, so that 100% means all.
        failed or ", ".join(f"{error:.1e}" for error in found["errors"]),
        seconds,
        left,
    ]


def _commonest(ops: dict[str, int], shown: int = 6) -> list[tuple[str, int]]:
    ranked = sorted(ops.items(), key=lambda item: (-item[1], item[0]))
    if len(ranked) <= shown + 1:
        return ranked
    return [*ranked[:shown], ("others", sum(count for _, count in ranked[shown:]))]


def table(
    names: Sequence[str] = zoo.NAMES,
    devices: Sequence[str] = (),
    sides: Sequence[str] = tuple(SIDES),
    rounds: int = 1,
) -> Iterator[list[str]]:
    """A row for each model on each device: by default, on those of `DEVICES` that this machine has."""
    yield HEADER
    for device in devices or sorted(set(DEVICES) & set(once(partitioner.available_devices))):
        for name in names:
            found = compare(name, device, sides, rounds)
            ours, theirs = (found.get(side, {}) for side in SIDES)
            *pairs, left = zip(cells(ours), cells(theirs), strict=True)
            ratio = f"{ours['build'] / theirs['build']:.2f}" if "build" in ours and "build" in theirs else ""
            rewritten = str(ours.get("split", {}).get("rewritten", ""))
            yield [name, device, *(cell for pair in pairs for cell in pair), ratio, rewritten, *left]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(zoo.NAMES)}")
    parser.add_argument("--device", action="append", help=f"by default {' and '.join(DEVICES)}, if present")
    parser.add_argument("--only", choices=SIDES, help="measure one side alone")
    parser.add_argument("--rounds", type=int, default=1, help="report the median of so many times")
    flags = parser.parse_args()
    if unknown := [name for name in flags.names if name not in zoo.NAMES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(zoo.NAMES)}")
    sides = [flags.only] if flags.only else list(SIDES)
    for row in table(flags.names or zoo.NAMES, flags.device or (), sides, flags.rounds):
        print(f"| {' | '.join(row)} |", flush=True)
        if row is HEADER:
            print("| --- " * len(row) + "|")


if __name__ == "__main__":
    main()
