"""Reads a graph that dynamo captured: what its inputs are, and which outputs are views that torch makes."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from ...core.errors import ModelError
from .names import dotted, unique

_ARITHMETIC = {getattr(operator, form + op) for op in ("add", "sub", "mul", "truediv") for form in ("", "i")}


def example(node: Node) -> Any:
    """Return the fake tensor or the symbol that stood for a node's value while dynamo traced."""
    return node.meta.get("example_value")


class CapturedGraph:
    """A graph of dynamo's. Its inputs are known by their positions, as dynamo passes them.

    A plan returns tensors that share no memory. So an output that is a view of an input, or of another
    output, is made again by torch from the real tensor, and a later write reaches what it would in eager.
    """

    def __init__(self, module: torch.fx.GraphModule) -> None:
        self.module, nodes = module, list(module.graph.nodes)
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        sources = [node._dynamo_source for node in self.inputs]
        self.names = unique(
            re.sub(r"^(self|fn|kwargs)\.", "", dotted(source.name)) if source else node.name
            for node, source in zip(self.inputs, sources, strict=True)
        )
        self.tensors = [at for at, node in enumerate(self.inputs) if torch.is_tensor(example(node))]
        fixed = [at for at in self.tensors if all(type(n) is int for n in example(self.inputs[at]).shape)]
        self.parameters = [at for at in fixed if isinstance(example(self.inputs[at]), torch.nn.Parameter)]
        self.numbers = [at for at in fixed if _is_number(self.inputs[at])]
        """The Python floats, which dynamo passes as tensors."""
        self.settings = {*self.parameters, *(at for at in self.numbers if not _is_operand(self.inputs[at]))}
        """The inputs that must stay constant: parameters, and floats such as a norm's epsilon."""
        marks = [node.meta.get("tensor_dict", {}) for node in self.inputs]
        held = [at for at in fixed if marks[at].get("_dynamo_static_input_type")]
        self.constants = sorted({*self.parameters, *self.numbers, *held})
        """The inputs that are not expected to change: parameters, buffers and floats."""
        switches = [node.args[0] for node in nodes if node.target is torch._C._set_grad_enabled]
        self.grad_enabled: bool | None = switches[-1] if switches else None
        """The mode that the graph leaves autograd in, if it sets one."""

        self._outputs = nodes[-1].args[0]
        owners = Counter(
            memory for node in {*self.inputs, *nodes[-1].all_input_nodes} for memory in _memory(node)
        )
        self._shared = {memory for memory, count in owners.items() if count > 1}
        self._steps: dict[Node, Callable[[dict[Node, Any]], Any]] = {}
        self.computed: list[Node] = []
        """The nodes whose values a plan has to compute."""
        for node in nodes[-1].all_input_nodes:
            self._need(node)

    def _need(self, node: Node) -> None:
        """Arrange for the value of a node: from an input, from the plan, or as a view of one of those."""
        if node.op == "placeholder" or node in self._steps or node in self.computed:
            return
        memory = _memory(node) & self._shared
        bases = [base for base in node.all_input_nodes if memory & _memory(base)]
        if not bases:
            self.computed.append(node)
        elif same := [b for b in bases if example(b) is example(node) or _is_in_place(node)]:
            if _changes_shape_in_place(node):
                raise ModelError(
                    f"{node.target}() changes the shape of a tensor whose views are in use, which a plan "
                    "cannot follow. Use the form without the underscore."
                )
            self._need(same[0])  # The op works in place, which the plan does, or it does nothing.
            self._steps[node] = operator.itemgetter(same[0])
        else:
            for each in node.all_input_nodes:
                self._need(each)
            self._steps[node] = lambda values: _call(node, values)

    def outputs(self, inputs: Sequence[Any], computed: Sequence[Any]) -> Any:
        """Return the outputs of the graph, given its inputs and the values of the `computed` nodes."""
        values = dict(zip([*self.inputs, *self.computed], [*inputs, *computed], strict=True))
        for node, step in self._steps.items():
            values[node] = step(values)
        return torch.fx.node.map_arg(self._outputs, values.__getitem__)


def _is_number(node: Node) -> bool:
    like = example(node)
    return like.dtype is torch.double and like.ndim == 0 and all(user.target == "item" for user in node.users)


def _is_operand(number: Node) -> bool:
    """Tell whether a float only meets tensors in arithmetic, where ONNX takes it as an input."""
    readers = (reader for item in number.users for reader in item.users)
    return all(reader.target in _ARITHMETIC and torch.is_tensor(example(reader)) for reader in readers)


def _memory(node: Node) -> set[int]:
    tensors = (each for each in pytree.tree_leaves(example(node)) if torch.is_tensor(each))
    return {each.untyped_storage()._cdata for each in tensors if each.layout is torch.strided}


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _is_in_place(node: Node) -> bool:
    return _name(node).endswith("_") and not _name(node).endswith("__")


def _changes_shape_in_place(node: Node) -> bool:
    op = getattr(torch.ops.aten, _name(node), None) if _is_in_place(node) else None
    return op is not None and any(torch.Tag.inplace_view in getattr(op, each).tags for each in op.overloads())


def _call(node: Node, values: Mapping[Node, Any]) -> Any:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)
