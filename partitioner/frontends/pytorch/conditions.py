"""Tells for which sizes an exported program is right. Tracing follows one path, which sizes may choose."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

_PLAIN = re.compile(r"[012] <= [\w.:]+|[\w.]+:\d+ == [\w.]+:\d+")
"""Matches the conditions that go without saying: that a size is one, or that the inputs fit each other."""


class Conditions:
    """What tracing assumed of a program's inputs. Make it after the conversion, which may assume more."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        given = set(program.graph_signature.user_inputs)
        traced = [node.meta["val"] for node in program.graph.nodes if node.name in given]
        self._ranks, sizes = [getattr(value, "ndim", None) for value in traced], _sizes(traced)
        opened = {str(at): size for at, size in enumerate(sizes) if isinstance(size, torch.SymInt)}
        texts = [f"L['{at}'] == {size}" for at, size in enumerate(sizes) if str(at) not in opened]
        self._fixed = len(texts)
        if symbols := list(opened.values()):
            texts += symbols[0].node.shape_env.produce_guards(symbols, list(map(LocalSource, opened)))
        self._tests = {text: compile(text, "<condition on sizes>", "eval") for text in texts}

    def broken_by(self, inputs: Sequence[Any]) -> list[str]:
        """Return the conditions that these tensors and integers do not meet."""
        sizes = {"L": {str(at): size for at, size in enumerate(_sizes(inputs))}}
        return [text for text, test in self._tests.items() if not eval(test, SYMPY_INTERP, sizes)]

    def describe(self, condition: str, names: Sequence[str]) -> str:
        """Write a condition with the names of the inputs, as in `x:0 <= 4`."""
        axes = [
            axis
            for name, rank in zip(names, self._ranks, strict=True)
            for axis in ([name] if rank is None else [f"{name}:{at}" for at in range(rank)])
        ]
        return re.sub(r"L\['(\d+)'\]", lambda match: axes[int(match[1])], condition)

    def limits(self, names: Sequence[str]) -> list[str]:
        """Return the conditions on open dimensions that a caller could break unawares."""
        opened = list(self._tests)[self._fixed :]
        return [each for each in opened if not _PLAIN.fullmatch(self.describe(each, names))]


def _sizes(values: Sequence[Any]) -> list[Any]:
    return [size for value in values for size in (value.shape if torch.is_tensor(value) else [value])]
