"""`partitioner devices`."""

from dataclasses import asdict

import runtime

from ..debug.table import table
from ..devices import example_profiles
from ..text import size
from .flags import Json
from .terminal import say, say_json


def command(as_json: Json = False) -> None:
    """List the devices that work on this machine."""
    found = runtime.discover()
    if as_json:
        say_json([asdict(traits) for traits in found])
        return
    rows = [
        [t.name, t.kind, t.hardware, t.version, t.float32_as, size(t.memory) if t.memory else ""]
        for t in found
    ]
    say("\n".join(table([["Device", "Kind", "Hardware", "Version", "Computes in", "Memory"], *rows])))
    say(f"\nProfiles that emulate a device: {', '.join(example_profiles())}")
