"""Tells for which sizes an exported program is right. Tracing follows one path, which sizes may choose."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP


class Conditions:
    """What tracing assumed of a program's inputs. Make it after the conversion, which may assume more."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        given = set(program.graph_signature.user_inputs)
        traced = [node.meta["val"] for node in program.graph.nodes if node.name in given]
        sizes = _sizes(traced)
        self._ranks = [getattr(value, "ndim", None) for value in traced]
        self._open = [at for at, size in enumerate(sizes) if isinstance(size, torch.SymInt)]
        self._text = "True"
        if opened := [sizes[at] for at in self._open]:
            self._text = opened[0].node.shape_env.produce_guards_expression(opened) or "True"
        self._sizes = [None if isinstance(size, torch.SymInt) else size for size in sizes]
        self._code = compile(self._text, "<conditions on sizes>", "eval")

    def hold(self, inputs: Sequence[Any]) -> bool:
        """Tell whether the program is right for these tensors and integers."""
        sizes = _sizes(inputs)
        return all(fixed in (None, size) for fixed, size in zip(self._sizes, sizes, strict=True)) and eval(
            self._code, SYMPY_INTERP, {"L": {f"t{index}": sizes[at] for index, at in enumerate(self._open)}}
        )

    def limits(self, names: Sequence[str]) -> list[str]:
        """Return the conditions, such as `x:0 <= 4`, but for those that only say which sizes are equal."""
        axes = [
            axis
            for name, rank in zip(names, self._ranks, strict=True)
            for axis in ([name] if rank is None else [f"{name}:{at}" for at in range(rank)])
        ]
        found = re.sub(r"L\['t(\d+)'\]", lambda match: axes[self._open[int(match[1])]], self._text)
        usual = re.compile(r"True|[012] <= [\w.:]+|[\w.]+:\d+ == [\w.]+:\d+")
        return [each for each in dict.fromkeys(found.split(" and ")) if not usual.fullmatch(each)]


def _sizes(values: Sequence[Any]) -> list[Any]:
    return [
        size for value in values for size in (value.shape if isinstance(value, torch.Tensor) else [value])
    ]
