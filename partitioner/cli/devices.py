"""`partitioner devices`."""

from .terminal import say


def command() -> None:
    """List the devices of this machine."""
    import runtime

    for traits in runtime.discover():
        say(traits.name)
