"""Checks that the nodes of a branch may run even when the branch is not taken.

A node can fail on its values or on its shapes. The first is ruled out by a list of ops that take any
values, provided that every index, size and divisor is a constant. The second is ruled out by trial runs on
the reference, once each dimension is shown to be a number or a dimension of a captured value.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from affinity.graph import ValueType
from runtime import Refusal
from runtime.onnx_model import bodies, embed_weights

from ....plumbing.text import size
from ..infer import is_random, reference
from ..types import dtype_code, value_type
from ..value_info import ValueInfo
from ..walk import Names, set_nodes
from ..weights import tensor_array, tensor_type
from .splice import Declined, weight_node
from .standalone import is_bulk

MAX_TRIAL_BYTES = 2**30
"""The size limit for any one value in a trial run."""

_ANY_VALUES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat Conv ConvInteger
    ConvTranspose Cos Cosh DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal
    Erf Exp EyeLike Flatten Floor Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf
    IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul
    MatMulInteger Max MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg Not Or PRelu Pow
    QLinearConv QLinearMatMul QuantizeLinear RMSNormalization Reciprocal Relu Round Selu Shape Shrink Sigmoid
    Sign Sin Sinh Size Softmax Softplus Softsign SpaceToDepth Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu
    Transpose Trilu Where Xor
"""
_ANY_FIRST_VALUE = """
    CumSum Expand Gather GatherElements GatherND ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Resize Slice Split Squeeze Tile TopK
    Unsqueeze Upsample
"""
_MUST_BE_CONSTANT: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_ANY_VALUES.split(), ()),
    **dict.fromkeys(_ANY_FIRST_VALUE.split(), (1, 2, 3, 4)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (1,)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (4,)),
    **dict.fromkeys(("ConstantOfShape", "Range"), (0, 1, 2)),
    "Pad": (1, 3),
}
"""The ops that are known to be safe, each with the inputs on whose values it could fail."""


def check_node(node: NodeProto, infos: Mapping[str, ValueInfo]) -> None:
    """Raise `Declined` if `node` draws random numbers, or could fail on some values."""
    inputs = [infos[name] if name else None for name in node.input]
    label = f"{node.name!r} ({node.op_type})"
    if is_random(node, inputs):
        raise Declined(f"{label} draws random numbers")
    if bodies(node):
        raise Declined(f"{label} has to stay, and would run when its branch is not taken")
    if node.domain or node.op_type not in _MUST_BE_CONSTANT:
        raise Declined(f"{label} is not known to be safe when its branch is not taken")
    for position, info in enumerate(inputs):
        if info is not None and info.tensor is None and position in _MUST_BE_CONSTANT[node.op_type]:
            raise Declined(
                f"{label} could fail on {node.input[position]!r}, an index or size set at run time"
            )
    dtype = inputs[0].type.dtype if inputs and inputs[0] else None
    if node.op_type in ("Div", "Mod") and "int" in (dtype or ""):
        divisor = infos[node.input[-1]].tensor
        if divisor is None or np.isin(tensor_array(divisor), (0, -1)).any():
            raise Declined(f"{label} could divide an integer by zero, or overflow")
    if node.op_type in ("Cast", "CastLike") and dtype == "string":
        raise Declined(f"{label} could fail on text that is no number")


def check_shapes(branches: ModelProto, infos: Mapping[str, ValueInfo]) -> None:
    """Raise `Declined` unless `branches`, whose nodes passed `check_node`, run on inputs of any shape.

    Every open dimension of an input has a name. What can still fail is a size that is too small, or that
    has to equal or divide another. Trial runs with 0, with 1 and with distinct primes show those.
    """
    graph = branches.graph
    writer = {name: node for node in graph.node for name in node.output if name}
    known = {name: infos[name].type for name in (*(value.name for value in graph.input), *writer)}
    symbols = list(dict.fromkeys(d for v in graph.input for d in known[v.name].shape or () if type(d) is str))
    for name, found in known.items():
        label = repr(name) if name not in writer else f"the result of {writer[name].name!r}"
        if found.kind != "tensor" or found.dtype is None:
            raise Declined(f"{label} is not known to be a tensor")
        if found.shape is None or not all(type(d) is int or d in symbols for d in found.shape):
            raise Declined(f"the shape of {label} is not known, so a branch that is not taken could fail")
    for sizes in _trial_sizes(symbols):
        if (most := max((_sized(t, sizes).nbytes for t in known.values()), default=0)) > MAX_TRIAL_BYTES:
            raise Declined(f"a value of {size(most)} is too large to try the branches on")
        try:
            reference().evaluate(_on_zeros(branches, sizes))
        except Refusal as refusal:
            shown = ", ".join(f"{symbol} = {number}" for symbol, number in sizes.items())
            said = " ".join(str(refusal).split())[:300]
            raise Declined(
                f"a branch fails {f'for {shown}' if sizes else 'on these shapes'}: {said}"
            ) from None


def _trial_sizes(symbols: list[str]) -> Iterator[dict[str, int]]:
    yield dict.fromkeys(symbols, 1)
    if symbols:
        primes = (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
        first = list(itertools.islice(primes, len(symbols) + 1))
        yield dict(zip(symbols, first, strict=False))
        yield dict(zip(symbols, first[1:], strict=True))
        yield dict.fromkeys(symbols, 0)


def _sized(known: ValueType, sizes: Mapping[str, int]) -> ValueType:
    return ValueType(known.dtype, tuple(sizes[d] if isinstance(d, str) else d for d in known.shape or ()))


def _on_zeros(branches: ModelProto, sizes: Mapping[str, int]) -> ModelProto:
    """Return the branches as a model without inputs, in which zeros replace inputs and bulk weights."""
    source = branches.graph
    model = ModelProto(ir_version=branches.ir_version, opset_import=branches.opset_import)
    model.graph.name = source.name
    blank = {value.name: _sized(value_type(value.type), sizes) for value in source.input}
    for tensor in source.initializer:
        if is_bulk(tensor_type(tensor)):
            blank[tensor.name] = tensor_type(tensor)
        else:
            model.graph.initializer.append(tensor)
    names = Names.of_values(source)
    fill = []
    for name, known in blank.items():
        shape, zeros = names.fresh("shape"), names.fresh("zeros")
        fill.append(weight_node(numpy_helper.from_array(np.array(known.shape, np.int64), shape)))
        fill.append(helper.make_node("ConstantOfShape", [shape], [zeros]))
        fill.append(helper.make_node("Cast", [zeros], [name], to=dtype_code(known.dtype or "")))
    set_nodes(model.graph, [*fill, *source.node])
    for value in source.output:  # Sizes are enough, and numpy lacks some element types.
        model.graph.node.append(helper.make_node("Size", [value.name], [names.fresh("size")]))
        model.graph.output.add(name=model.graph.node[-1].output[0])
    return embed_weights(model)
