"""Makes errors that are both partitioner's and of the class that ONNX Runtime's callers catch."""

from functools import cache
from typing import Any

from onnxruntime.capi import _pybind_state as native

from ...core.errors import InputError, OptionError, PartitionerError, RunError

_Classes = tuple[type[Exception], ...]
_OF_A_NODE = (native.Fail, native.InvalidArgument, native.RuntimeException)
"""The classes with which a node can fail. Other runtimes, and runs on bound buffers, do not tell which."""


def as_both(ours: type[PartitionerError], theirs: _Classes, *arguments: Any) -> PartitionerError:
    """Return an error that is an instance of all these classes."""
    return _joined(ours, theirs)(*arguments)  # type: ignore[arg-type]


@cache
def _joined(ours: type[PartitionerError], theirs: _Classes) -> type[PartitionerError]:
    members = {"__module__": __name__, "__reduce__": lambda self: (as_both, (ours, theirs, *self.args))}
    return type(theirs[0].__name__, (ours, *theirs), members)


def translated(error: PartitionerError, like: BaseException | None = None) -> PartitionerError:
    """Return `error` with the class of `like`, or of its cause, if that is one of ONNX Runtime's."""
    like = like or error.__cause__
    theirs: _Classes = (native.Fail,)
    if isinstance(like, Exception) and type(like).__module__ == native.Fail.__module__:
        theirs = (type(like),)
    elif isinstance(error, InputError):
        theirs = (native.InvalidArgument,)
    elif isinstance(error, RunError):
        theirs = _OF_A_NODE
    return as_both(type(error), theirs, *error.args)


def invalid(message: str) -> PartitionerError:
    """Return the error for a wrong argument of a call."""
    return as_both(InputError, (native.InvalidArgument,), message)


def not_offered(message: str) -> PartitionerError:
    """Return the error for something that ONNX Runtime does and partitioner cannot."""
    return as_both(OptionError, (native.NotImplemented,), message)
