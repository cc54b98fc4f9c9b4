"""Runs a graph of dynamo's through plans, and makes a new plan whenever the old ones would be wrong."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.errors import InputError, OptionError, warn
from ...model.torch_tensors import as_array, as_tensor
from ...plumbing.text import listing
from ..plan import CompiledPlan, Plan
from .callers import module_paths, running_modules
from .conditions import Conditions
from .export import changed_by, exporting, translate, write
from .gradients import guarded
from .graph import CapturedGraph
from .options import options_for
from .pure import Layout, PureModule
from .weights import content_stamp, version_stamp

MOST_EXPORTS = 8
"""How many exports of one graph are kept for one module, if each is right only for some sizes."""

_MEASURING = ("buckets", "objective", "precision", "tolerance")
"""The options that use samples. Without them none is given, since samples are part of the cache's key."""


class _Export(NamedTuple):
    """One export of a graph. It has no plan if the graph computes nothing, and only makes views."""

    layout: Layout
    conditions: Conditions
    compiled: CompiledPlan | None


@dataclass
class Use:
    """The plans of a graph for one module. Dynamo shares a graph among all modules with the same code."""

    watchers: list[weakref.ref[Any]]
    """They drop this use when the module or a parameter is gone, before its id can be used again."""
    stamps: dict[int, Hashable]
    """The state, at the export, of each input that became a weight."""
    exports: list[_Export] = field(default_factory=list)

    @property
    def plans(self) -> list[Plan]:
        return [export.compiled.plan for export in self.exports if export.compiled]


class CompiledGraph:
    """What dynamo calls in place of a graph. It is exported in its first call, when the weights are known."""

    def __init__(
        self, module: torch.fx.GraphModule, options: Mapping[str, Any], partition: Callable[..., Plan]
    ) -> None:
        self.options, self._graph, self._partition = options, CapturedGraph(module), partition
        self.uses: dict[tuple[int, ...], Use] = {}
        """The uses, by the ids of their module and their parameters."""
        self._stamp = content_stamp if options.get("check_weights", True) else version_stamp
        self._written: set[int] = set()
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> Any:
        if torch.is_autocast_enabled("cpu"):
            raise OptionError(
                "torch.autocast has no effect on a plan. Drop it, and give the option precision."
            )
        graph = self._graph
        layout, _, compiled = self._export_for(inputs)
        self._check_overlap(layout, inputs)
        outputs: list[torch.Tensor] = []
        if compiled:
            outputs = [as_tensor(each) for each in compiled(self._arrays(layout, inputs)).values()]
            outputs = guarded(outputs, layout.all_examples, inputs)
        for at, content in zip(layout.written, outputs[len(layout.examples) :], strict=True):
            with torch.set_grad_enabled(
                content.requires_grad and not (inputs[at].is_leaf and inputs[at].requires_grad)
            ):
                inputs[at].copy_(content)
        results = graph.outputs(inputs, layout.computed(outputs))
        if graph.grad_enabled is not None:
            torch.set_grad_enabled(graph.grad_enabled)
        return results

    def _arrays(self, layout: Layout, inputs: Sequence[Any]) -> list[np.ndarray]:
        names = self._graph.names
        return [
            as_array(names[at], inputs[at]) if torch.is_tensor(inputs[at]) else np.asarray(inputs[at])
            for at in layout.inputs
        ]

    def _export_for(self, inputs: Sequence[Any]) -> _Export:
        graph, module = self._graph, next(running_modules(), None)
        users = [*([] if module is None else [module]), *(inputs[at] for at in graph.parameters)]
        key = tuple(map(id, users))
        with self._lock:
            if (use := self.uses.get(key)) is None:
                watchers = [weakref.ref(user, lambda _: self.uses.pop(key, None)) for user in users]
                use = self.uses[key] = Use(watchers, self._stamps(graph.constants, inputs))
            elif (stamps := self._stamps(use.stamps, inputs)) != use.stamps:
                self._renew(use, stamps)
            for export in use.exports:
                if not export.conditions.broken_by([inputs[at] for at in export.layout.inputs]):
                    return export
            if use.exports:
                warn("A graph is exported again, since its export was right only for other sizes.")
            use.exports = [*use.exports[1 - MOST_EXPORTS :], self._export(use, inputs, module)]
            return use.exports[-1]

    def _stamps(self, positions: Iterable[int], inputs: Sequence[Any]) -> dict[int, Hashable]:
        return {at: self._stamp(self._graph.names[at], inputs[at]) for at in positions}

    def _renew(self, use: Use, stamps: dict[int, Hashable]) -> None:
        """Drop the plans whose weights have changed. Buffers and floats that change alone become inputs."""
        changed = [at for at, stamp in stamps.items() if stamp != use.stamps[at]]
        if self._graph.settings.isdisjoint(changed):
            stamps = {at: stamp for at, stamp in stamps.items() if at not in changed}
        elif use.exports:
            names = listing([self._graph.names[at] for at in changed], 3)
            warn(f"A graph is exported and planned again, since its weights have changed: {names}.")
        use.stamps, use.exports = stamps, []

    def _export(self, use: Use, inputs: Sequence[Any], module: torch.nn.Module | None) -> _Export:
        graph, paths = self._graph, module_paths()
        label = "function" if module is None else type(module).__name__
        with exporting(f"a graph of {label}", "Keep that code in torch, with torch.compiler.disable."):
            while True:  # The first export shows which inputs the graph writes to.
                use.stamps = {at: stamp for at, stamp in use.stamps.items() if at not in self._written}
                layout = Layout(graph, use.stamps, self._written)
                program = PureModule(layout, inputs, paths.get(id(module), "")).export()
                translated = translate(program, label)
                if not (changed := changed_by(translated)):
                    break
                positions = {graph.inputs[at].name: at for at in layout.weights}
                positions |= dict(zip(program.graph_signature.user_inputs, layout.inputs, strict=True))
                self._written |= {positions[name] for name in changed}
            conditions = Conditions(translated.exported_program)
            if not layout.all_examples:
                return _Export(layout, conditions, None)
            outputs = [f"output.{at}" for at in range(len(layout.all_examples))]
            file = write(translated, label, [graph.names[at] for at in layout.inputs], outputs)
        options = options_for(self.options, translated.model, list(paths.values()))
        if any(map(options.get, _MEASURING)):
            options["samples"] = [[each.copy() for each in self._arrays(layout, inputs)]]
        plan = self._partition(file.path, **options)
        file.keep_for(plan._driver)
        return _Export(layout, conditions, plan.compile())

    def _check_overlap(self, layout: Layout, inputs: Sequence[Any]) -> None:
        """Raise if the graph writes to memory that it also reads through another input."""
        names = self._graph.names
        for at in layout.written:
            memory = inputs[at].untyped_storage()
            for other in self._graph.tensors:
                if (
                    other != at
                    and inputs[other].untyped_storage() is memory
                    and np.shares_memory(
                        as_array(names[at], inputs[at]), as_array(names[other], inputs[other])
                    )
                ):
                    raise InputError(
                        f"The model writes to {names[at]!r}, which shares memory with {names[other]!r}, "
                        "and a plan cannot see that. Pass a clone of one of them."
                    )
