"""Lowers an If to both of its branches, with a Where for each output."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto

from affinity.graph import ValueType

from ..types import dtype_code
from ..value_info import Scope, ValueInfo
from .safety import check_node, check_shapes
from .splice import Declined, Splice, body_of, weight_node
from .standalone import outer_names, standalone

_CHOSEN_AS = {
    **{name: name for name in ("float16", "float32", "float64", "int32", "int64", "uint8", "bool", "string")},
    **dict.fromkeys(("int8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "bfloat16": "float32",
}
"""The type in which Where selects each type. Runtimes have Where for few, so others are cast to one."""


def lower_if(
    splice: Splice, scope: Scope, flatten: Callable[[ModelProto], Mapping[str, ValueInfo]]
) -> list[NodeProto]:
    """Return the nodes that replace the If of `splice`. Raise `Declined` unless they do for all inputs.

    `flatten` propagates a model of the branches in place, and rewrites the control flow within them.
    Where selects and does no arithmetic, so a NaN in the branch that is not taken goes nowhere.
    """
    node = splice.owner
    if splice.opset < 9:
        raise Declined(f"opset {splice.opset} has no Where")
    then, other = (splice.branch(body_of(node, name)) for name in ("then_branch", "else_branch"))
    pairs = {k: (then[k], other[k]) for k, output in enumerate(node.output) if output}
    results = [name for pair in pairs.values() for name in pair]
    outer = {name: _with_named_dimensions(name, scope[name]) for name in outer_names(splice.nodes, results)}
    branches = standalone(splice.model, splice.nodes, results, outer)
    infos = flatten(branches)
    for inner in branches.graph.node:
        check_node(inner, infos)
    for k, (first, second) in pairs.items():
        _check_alike(node.output[k], infos[first].type, infos[second].type)
    check_shapes(branches, infos)

    splice.nodes = [weight_node(tensor) for tensor in branches.graph.initializer if tensor.name not in outer]
    splice.nodes += branches.graph.node
    condition, shape = node.input[0], scope[node.input[0]].type.shape
    lowest_rank = min((len(infos[name].type.shape or ()) for name in results), default=0)
    if shape is None or len(shape) > lowest_rank or any(size != 1 for size in shape):
        condition = splice.add("condition", "Reshape", [condition, splice.constant(np.empty(0, np.int64))])
    chosen = {
        k: _choose(splice, k, condition, *pair, infos[pair[0]].type.dtype or "") for k, pair in pairs.items()
    }
    return splice.finish([chosen.get(k, "") for k in range(len(node.output))])


def _with_named_dimensions(name: str, info: ValueInfo) -> ValueInfo:
    """Name a value's open dimensions, so that shape inference can show two results to share one."""
    if info.type.shape is None or None not in info.type.shape:
        return info
    shape = tuple(f"{name}.shape[{axis}]" if d is None else d for axis, d in enumerate(info.type.shape))
    return replace(info, type=replace(info.type, shape=shape))


def _check_alike(output: str, first: ValueType, second: ValueType) -> None:
    both = f"{output!r}: {first} and {second}"
    if first.kind != "tensor" or second.kind != "tensor":
        raise Declined(f"Where chooses only between tensors, and its branches give for {both}")
    if first.dtype != second.dtype:
        raise Declined(f"its branches differ in type for {both}")
    if first.dtype not in _CHOSEN_AS:
        raise Declined(f"Where does not take the type that its branches give for {both}")
    if first.shape is not None and second.shape is not None and len(first.shape) != len(second.shape):
        raise Declined(f"its branches differ in rank for {both}")
    if first.shape != second.shape:
        raise Declined(
            f"its branches {'differ' if first.static and second.static else 'may differ'} in shape for {both}"
        )


def _choose(splice: Splice, position: int, condition: str, first: str, second: str, dtype: str) -> str:
    def add(label: str, op: str, *inputs: str, **attributes: int) -> str:
        return splice.add(f"{label}_{position}", op, inputs, **attributes)

    if dtype == "bool":
        otherwise = add("else", "And", add("not", "Not", condition), second)
        return add("where", "Or", add("then", "And", condition, first), otherwise)
    if _CHOSEN_AS[dtype] == dtype:
        return add("where", "Where", condition, first, second)
    wide = dtype_code(_CHOSEN_AS[dtype])
    chosen = add(
        "where", "Where", condition, add("then", "Cast", first, to=wide), add("else", "Cast", second, to=wide)
    )
    return add("cast", "Cast", chosen, to=dtype_code(dtype))
