"""Defines the command `partitioner exec`."""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any

import typer

from ...core.errors import DeviceError, OptionError
from .flags import Planning, with_planning
from .terminal import complain

SETTINGS = {"allow_interspersed_args": False}
"""Makes every word after the program's name its own."""


@with_planning
def command(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT [ARGUMENT...]", help="A Python program and its arguments.", show_default=False
        ),
    ],
    planning: Planning,
    module: Annotated[bool, typer.Option("-m", "--module", help="SCRIPT is the name of a module.")] = False,
    only: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Take over only the models with such a path or name.")
    ] = None,
    show_plans: Annotated[
        bool, typer.Option("--show-plans", help="Print each model's latest plan to stderr at the end.")
    ] = False,
) -> None:
    """Run a Python program, with its ONNX Runtime sessions on the devices."""
    if not importlib.util.find_spec("onnxruntime"):
        raise DeviceError("exec runs programs that use onnxruntime, which is not installed. Install it.")
    from ..onnxruntime_session import take_over_sessions

    folder = os.getcwd() if module else os.path.dirname(os.path.realpath(words[0]))
    _check_program(words[0], module, folder)
    report, until_exit = _Report(show_plans, only), ExitStack()
    until_exit.enter_context(take_over_sessions(only=only, on_session=report.add, **planning.arguments()))
    until_exit.callback(report.print)
    atexit.register(until_exit.close)  # The program's threads and exit handlers outlive its main module.
    context.obj.append(partial(_run, words, module, folder))


def _check_program(name: str, module: bool, folder: str) -> None:
    find = partial(importlib.machinery.PathFinder.find_spec, path=[folder])
    if not module:
        os.stat(name)
    elif not (top := name.partition(".")[0]) or not (find(top) or importlib.util.find_spec(top)):
        raise OptionError(f"There is no module {name!r}. Install it in the environment of partitioner.")
    for package in ("affinity", "runtime"):
        rival, ours = find(package), str(sys.modules[package].__file__)
        if rival and rival.origin and not os.path.samefile(rival.origin, ours):
            raise OptionError(
                f"The program could not import {rival.origin!r}, since partitioner has a package of that "
                "name. Rename it."
            )


def _run(words: list[str], module: bool, folder: str) -> None:
    """Run the program as Python itself would."""
    sys.argv[:] = words
    if not sys.flags.safe_path:
        sys.path[0] = folder
    if module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(words[0], run_name="__main__")


class _Report:
    """Tells at the end what became of the program's sessions. It keeps them only to show their plans."""

    def __init__(self, show_plans: bool, only: str | None) -> None:
        self._show_plans, self._only = show_plans, only
        self._sessions: list[Any] = []
        self._any = False

    def add(self, session: Any) -> None:
        self._any = True
        if self._show_plans:
            self._sessions.append(session)

    def print(self) -> None:
        for session in self._sessions:
            complain(f"\n{session._model_path or 'A model given as bytes'}: {session.plan}")
        if not self._any:
            which = f" of a model that matches {self._only!r}" if self._only else ""
            complain(f"warning: The program opened no ONNX Runtime session{which} in this process.")
