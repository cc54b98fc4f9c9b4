"""Defines the command `partitioner devices`."""

import runtime

from ...devices import example_profiles
from ...plumbing.table import table
from ...plumbing.text import size
from .flags import Json
from .terminal import say, say_json


def command(as_json: Json = False) -> None:
    """List the devices that work on this machine."""
    found = runtime.discover()
    if as_json:
        import msgspec

        from ...storage.device_records import traits_record

        say_json(msgspec.to_builtins([traits_record(capabilities) for capabilities in found]))
        return
    rows = [
        [t.name, t.kind, t.hardware, t.version, t.float32_as, size(t.memory) if t.memory else ""]
        for t in found
    ]
    say("\n".join(table([["Device", "Kind", "Hardware", "Version", "Computes in", "Memory"], *rows])))
    say(f"\nProfiles that emulate a device: {', '.join(example_profiles())}")
