"""Holds the rules for the activations and products that ONNX Runtime fuses into ops of its own."""

import math
from typing import Any

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule

MICROSOFT = "com.microsoft"
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that may be fused, each with its settings in the order in which FusedConv lists them."""


@rule("Gelu", "BiasGelu", domain=MICROSOFT)
def fused_gelu_as_standard(g: Builder, x: Value, bias: Value | None = None) -> Value:
    """Write ONNX Runtime's Gelu and BiasGelu with the standard Gelu, or with Erf before opset 20."""
    x = x + bias if bias else x
    return g.Gelu(x) if g.opset >= 20 else x * 0.5 * (g.Erf(x / math.sqrt(2)) + 1)


@rule("FastGelu", domain=MICROSOFT)
def fast_gelu_as_tanh(g: Builder, x: Value, bias: Value | None = None) -> Value:
    """Write FastGelu as its formula with Tanh, whose argument is clipped where Tanh is 1 anyway."""
    x = x + bias if bias else x
    near, scale = g.Clip(x, min=-10.0, max=10.0), math.sqrt(2 / math.pi)
    return x * (g.Tanh(near * (near * near * (0.044715 * scale) + scale)) * 0.5 + 0.5)


@rule("QuickGelu", domain=MICROSOFT)
def quick_gelu_as_sigmoid(g: Builder, x: Value) -> Value:
    """Write QuickGelu as x times the Sigmoid of a multiple of x."""
    alpha = g.attributes.get("alpha", 1.702)
    return x * g.Sigmoid(x if alpha == 1 else x * alpha)


@rule("FusedConv", domain=MICROSOFT)
def fused_conv_as_parts(
    g: Builder, x: Value, weight: Value, bias: Value | None = None, addend: Value | None = None
) -> Value:
    """Write FusedConv as a Conv, an Add and its activation."""
    result = g.Conv(x, weight, bias, **_without_activation(g))
    names = _ACTIVATIONS.get(g.attributes.get("activation", ""), ())
    settings = dict(zip(names, g.attributes.get("activation_params", ()), strict=False))
    return _activated(g, result + addend if addend else result, settings)


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm_as_parts(g: Builder, a: Value, b: Value, c: Value | None = None) -> Value:
    """Write FusedGemm as a Gemm and its activation."""
    names = _ACTIVATIONS.get(g.attributes.get("activation", ""), ())
    settings = {name: g.attributes.get(f"activation_{name}") for name in names}
    return _activated(g, g.Gemm(a, b, c, **_without_activation(g)), settings)


def _without_activation(g: Builder) -> dict[str, Any]:
    return {name: value for name, value in g.attributes.items() if not name.startswith("activation")}


def _activated(g: Builder, x: Value, settings: dict[str, Any]) -> Value:
    if not (activation := g.attributes.get("activation")):
        return x
    require(activation in _ACTIVATIONS, f"ONNX has no activation {activation}")
    if activation == "HardSwish":
        return x * g.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    return g.op(activation, x, **settings)


@rule("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul_as_parts(g: Builder, a: Value, b: Value) -> Value:
    """Write FusedMatMul as Transposes, a MatMul and a Mul."""
    a, b, alpha = _transposed(g, a, "A"), _transposed(g, b, "B"), g.attributes.get("alpha", 1)
    if abs(alpha) < 1 and alpha:  # A small factor comes first, so that half precision suffices.
        return (a * alpha) @ b
    return a @ b if alpha == 1 else (a @ b) * alpha


def _transposed(g: Builder, x: Value, side: str) -> Value:
    order = list(range(x.rank))
    if g.attributes.get(f"transBatch{side}"):
        require(x.rank > 2)
        order = [*order[1:-1], 0, order[-1]]
    if g.attributes.get(f"trans{side}"):
        order[-2:] = order[-2:][::-1]
    return x if order == sorted(order) else g.Transpose(x, perm=order)


@rule("MatMulNBits", domain=MICROSOFT)
def packed_matmul_as_matmul(
    g: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """Write MatMulNBits as a MatMul, with nodes before it that unpack the weight.

    The rule never reads the weight. A small one is folded once the rule is applied. A large one stays
    packed in the model, and the runtime unpacks it when it compiles.
    """
    settings = g.attributes
    bits, block, rows, columns = (
        settings.get("bits", 4),
        *(settings.get(n, 0) for n in ("block_size", "N", "K")),
    )
    require(bits in (2, 4, 8) and min(block, rows, columns) > 0 and not settings.get("weight_prepacked"))
    require(groups is None and packed.dtype == "uint8", "the blocks are not in order")
    blocks = -(-columns // block)
    require(math.prod(packed.shape) * 8 == rows * blocks * block * bits)
    levels = (np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits

    def unread(value: Value) -> Value:
        return Value(g, value.name, value.info.typed())

    def unpacked(value: Value, width: int) -> Value:
        numbers = g.Gather(g.constant(levels, x.dtype), unread(value).cast("int32"))
        return g.Slice(g.Reshape(numbers, shape=[rows, -1]), starts=[0], ends=[width], axes=[1])

    zero: Value | int = 2 ** (bits - 1)
    if zeros is not None:
        zero = (unpacked(zeros, blocks) if zeros.dtype == "uint8" else unread(zeros)).reshape(
            [rows, blocks, 1]
        )
    weight = unpacked(packed, blocks * block).reshape([rows, blocks, block]) - zero
    weight = (weight * unread(scales).reshape([rows, blocks, 1])).reshape([rows, blocks * block])
    if columns % block:
        weight = g.Slice(weight, starts=[0], ends=[columns], axes=[1])
    product = x @ g.Transpose(weight, perm=[1, 0])
    return product + bias if bias else product
