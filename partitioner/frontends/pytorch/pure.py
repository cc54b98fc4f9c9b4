"""Makes a graph of dynamo's a module for torch.export: one with weights, and without side effects."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int, optimization_hint
from torch.utils import _pytree as pytree

from .graph import CapturedGraph, example
from .names import MODULE, dotted, joined
from .substitutes import SUBSTITUTES


class Layout:
    """Says which of a graph's inputs a plan takes, and what its outputs are.

    Weights are part of the plan, and a size that a tensor's shape holds is read from there. The outputs are
    the graph's computed values, followed by the new content of each input that the graph writes to.
    """

    def __init__(self, graph: CapturedGraph, weights: Collection[int], written: Collection[int]) -> None:
        self.graph, self.weights, self.written = graph, sorted(weights), sorted(written)
        tensors = [at for at in graph.tensors if at not in weights]
        axes = {
            str(size): (at, axis)
            for at in tensors
            for axis, size in enumerate(example(graph.inputs[at]).shape)
        }
        others = [at for at, node in enumerate(graph.inputs) if at not in graph.tensors and node.users]
        self.sizes = {at: axes[name] for at in others if (name := str(example(graph.inputs[at]))) in axes}
        self.inputs = sorted([*tensors, *(at for at in others if at not in self.sizes)])
        self.examples, self._structure = pytree.tree_flatten([example(node) for node in graph.computed])
        self.orders = [_memory_order(each) if torch.is_tensor(each) else [] for each in self.examples]
        """For each computed tensor that torch would not lay out row by row, the order of its axes."""
        self.all_examples = [*self.examples, *(example(graph.inputs[at]) for at in self.written)]

    def computed(self, outputs: Sequence[torch.Tensor]) -> list[Any]:
        """Return the values of the graph's computed nodes, with the strides that they have in eager."""
        values = [
            output.movedim(list(range(len(order))), order) if order else output
            for output, order in zip(outputs, self.orders, strict=False)
        ]
        pairs = zip(values, self.examples, strict=True)
        return self._structure.unflatten([v if torch.is_tensor(like) else v.item() for v, like in pairs])


def _memory_order(tensor: torch.Tensor) -> list[int]:
    sizes, strides = ([optimization_hint(n, 2) for n in each] for each in (tensor.shape, tensor.stride()))
    moving = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
    placed = dict(zip(moving, sorted(moving, key=lambda axis: -strides[axis]), strict=True))
    return [] if list(placed.values()) == moving else [placed.get(axis, axis) for axis in range(len(sizes))]


class PureModule(torch.nn.Module):
    """Computes the outputs of a `Layout` from its inputs. `path` is that of the module whose code it is."""

    def __init__(self, layout: Layout, values: Sequence[Any], path: str) -> None:
        super().__init__()
        self._layout, self._path, graph = layout, path, layout.graph
        self._numbers = {graph.inputs[at]: values[at].item() for at in layout.weights if at in graph.numbers}
        for at in layout.weights:
            self.register_buffer(graph.inputs[at].name, values[at].detach())
        self._given = [values[at] for at in layout.inputs]

    def export(self) -> torch.export.ExportedProgram:
        """Export the module, with the sizes open that dynamo left open."""
        opened = [_open(example(self._layout.graph.inputs[at])) for at in self._layout.inputs]
        given = tuple(each.detach().clone() if torch.is_tensor(each) else each for each in self._given)
        return torch.export.export(
            self, given, dynamic_shapes=(tuple(opened),) if given else None, strict=False
        )

    def forward(self, *given: Any) -> list[torch.Tensor]:
        layout, graph = self._layout, self._layout.graph
        values = {at: getattr(self, graph.inputs[at].name) for at in layout.weights}
        values |= dict(zip(layout.inputs, given, strict=True))
        values |= {at: values[at].clone() for at in layout.written}
        values |= {at: values[tensor].shape[axis] for at, (tensor, axis) in layout.sizes.items()}
        runner = _Runner(graph.module, self._numbers, self._path)
        with torch.fx.traceback.preserve_node_meta():
            runner.run(*map(values.get, range(len(graph.inputs))))
        computed = pytree.tree_leaves([runner.env[node] for node in graph.computed])
        return [*map(_output, computed, layout.orders), *(values[at] for at in layout.written)]


def _open(like: Any) -> Any:
    if not torch.is_tensor(like):
        return torch.export.Dim.AUTO
    return {axis: torch.export.Dim.AUTO for axis, size in enumerate(like.shape) if not is_concrete_int(size)}


def _output(value: Any, order: list[int]) -> torch.Tensor:
    if torch.is_tensor(value):
        return value.permute(order) if order else value
    if isinstance(value, bool | torch.SymBool):
        return torch.scalar_tensor(value, dtype=torch.bool)
    return torch.scalar_tensor(
        value, dtype=torch.int64 if isinstance(value, int | torch.SymInt) else torch.double
    )


class _Runner(torch.fx.Interpreter):
    """Runs a graph, and marks what each node traces with the path of the node's module."""

    def __init__(self, module: torch.fx.GraphModule, numbers: dict[Node, float], path: str) -> None:
        super().__init__(module, garbage_collect_values=False)
        self._numbers, self._path, self.extra_traceback = numbers, path, False

    def run_node(self, node: Node) -> Any:
        if node.target == "item" and node.args[0] in self._numbers:
            return self._numbers[node.args[0]]
        with torch.fx.traceback.annotate({MODULE: self._module_of(node)}):
            if node.op not in ("call_function", "call_method"):
                return super().run_node(node)
            target = SUBSTITUTES.get(node.target, node.target)
            return getattr(self, node.op)(target, *self.fetch_args_kwargs_from_env(node))

    def _module_of(self, node: Node) -> str:
        stack = list(node.meta.get("nn_module_stack", {}).values())
        variable, _, rest = dotted(stack[-1][0] if stack else "self").partition(".")
        # `fn` is dynamo's name for one of torch's own modules, such as a Sequential, that is compiled whole.
        return joined(self._path, "" if variable in ("self", "fn") else variable, rest)
