"""Holds the rules that write activation functions with simpler ops."""

import math

from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import log1p

_TANH_SERIES = (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)
"""The series of tanh(x) / x in x², from its last term. Up to |x| = 1/4 it is as accurate as float32."""


@rule("Gelu")
def gelu_as_erf(g: Builder, x: Value) -> Value:
    """Write the exact Gelu as x (1 + erf(x / √2)) / 2."""
    require(g.attributes["approximate"] == "none")
    return x * (g.Erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


@rule("Gelu")
def gelu_as_tanh(g: Builder, x: Value) -> Value:
    """Write Gelu's tanh mode as its formula, with a clip that keeps the cube from overflowing."""
    require(g.attributes["approximate"] == "tanh")
    near, factor = g.Clip(x, min=-10.0, max=10.0), math.sqrt(2 / math.pi)
    return x * (g.Tanh(near * (near * near * (0.044715 * factor) + factor)) * 0.5 + 0.5)


@rule("Relu")
def relu_as_max(g: Builder, x: Value) -> Value:
    """Write Relu as the larger of x and 0."""
    return g.Max(x, 0)


@rule("Clip")
def clip_as_max_and_min(g: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Write Clip as a Max with its lower limit and a Min with its upper one."""
    require(g.opset >= 11 or x.dtype != "float16")  # The default limits are beyond that type.
    for op, limit in (("Max", low or g.attributes.get("min")), ("Min", high or g.attributes.get("max"))):
        if limit is not None:
            x = g.op(op, x, limit)
    return x


@rule("LeakyRelu")
def leaky_relu_as_relu(g: Builder, x: Value) -> Value:
    """Write LeakyRelu as Relu plus the scaled negative part."""
    return g.Relu(x) + g.Min(x, 0) * g.attributes["alpha"]


@rule("PRelu")
def prelu_as_where(g: Builder, x: Value, slope: Value) -> Value:
    """Write PRelu as a choice between x and x times the slope."""
    return g.Where(x > 0, x, x * slope)


@rule("ThresholdedRelu")
def thresholded_relu_as_where(g: Builder, x: Value) -> Value:
    """Write ThresholdedRelu as a choice between x and 0."""
    return g.Where(x > g.attributes["alpha"], x, 0)


@rule("Shrink")
def shrink_as_where(g: Builder, x: Value) -> Value:
    """Write Shrink as a choice between its three parts."""
    require(x.is_float)
    bias, limit = g.attributes["bias"], g.attributes["lambd"]
    return g.Where(x < -limit, x + bias, g.Where(x > limit, x - bias, 0))


@rule("Elu", "Selu", "Celu")
def elu_as_tanh(g: Builder, x: Value) -> Value:
    """Write Elu, Selu and Celu with exp(x) - 1 as 2t / (1 - t) for t = tanh(x / 2), which does not cancel."""
    alpha = g.attributes["alpha"]
    width = alpha if g.node.op == "Celu" else 1.0
    require(width > 0)
    t = g.Tanh(g.Min(x, 0) * (0.5 / width))
    y = g.Relu(x) + t * (2 * alpha) / (1 - t)
    return y * g.attributes["gamma"] if g.node.op == "Selu" else y


@rule("Softsign")
def softsign_as_div(g: Builder, x: Value) -> Value:
    """Write Softsign as x / (1 + |x|)."""
    return x / (g.Abs(x) + 1)


@rule("Softplus")
def softplus_as_log(g: Builder, x: Value) -> Value:
    """Write Softplus as Relu(x) + log(1 + exp(-|x|)), which cannot overflow."""
    return _softplus(g, x)


@rule("Mish")
def mish_as_tanh(g: Builder, x: Value) -> Value:
    """Write Mish as x tanh(softplus(x)), with a softplus that cannot overflow."""
    return x * g.Tanh(_softplus(g, x))


@rule("HardSigmoid")
def hard_sigmoid_as_clip(g: Builder, x: Value) -> Value:
    """Write HardSigmoid as a line that is clipped to the range from 0 to 1."""
    return g.Clip(x * g.attributes["alpha"] + g.attributes["beta"], min=0.0, max=1.0)


@rule("HardSwish")
def hard_swish_as_clip(g: Builder, x: Value) -> Value:
    """Write HardSwish as x times a clipped line."""
    return x * g.Clip(x * (1 / 6) + 0.5, min=0.0, max=1.0)


@rule("Swish")
def swish_as_sigmoid(g: Builder, x: Value) -> Value:
    """Write Swish as x times a Sigmoid."""
    alpha = g.attributes["alpha"]
    return x * g.Sigmoid(x if alpha == 1 else x * alpha)


@rule("Sigmoid")
def sigmoid_as_exp(g: Builder, x: Value) -> Value:
    """Write Sigmoid as exp(min(x, 0)) / (1 + exp(-|x|)), which cannot overflow."""
    return g.Exp(g.Min(x, 0)) / (g.Exp(-g.Abs(x)) + 1)


@rule("Sigmoid")
def sigmoid_as_tanh(g: Builder, x: Value) -> Value:
    """Write Sigmoid as (1 + tanh(x / 2)) / 2, which is rounded on the scale of 1 even where it is small."""
    return g.Tanh(x * 0.5) * 0.5 + 0.5


@rule("Tanh")
def tanh_as_sigmoid(g: Builder, x: Value) -> Value:
    """Write Tanh as 2 sigmoid(2x) - 1, and as its series near 0, where that difference cancels."""
    require(x.dtype != "float64")
    square = x * x
    series = square * _TANH_SERIES[0] + _TANH_SERIES[1]
    for term in _TANH_SERIES[2:]:
        series = series * square + term
    return g.Where(square < 1 / 16, x * series, g.Sigmoid(x * 2) * 2 - 1)


def _softplus(g: Builder, x: Value) -> Value:
    return g.Relu(x) + log1p(g, g.Exp(-g.Abs(x)))
