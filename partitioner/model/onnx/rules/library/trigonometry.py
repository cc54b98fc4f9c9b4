"""Holds the rules for the trigonometric and hyperbolic functions and their inverses."""

import math

from ..builder import Builder, Value
from ..rule import rule
from .formulas import log1p


@rule("Tan")
def tan_as_sin_and_cos(g: Builder, x: Value) -> Value:
    """Write Tan as sin(x) / cos(x)."""
    return g.Sin(x) / g.Cos(x)


@rule("Asin")
def asin_as_atan(g: Builder, x: Value) -> Value:
    """Write Asin through the tangent of half the angle, which stays between -1 and 1."""
    return g.Atan(x / (g.Sqrt((1 - x) * (x + 1)) + 1)) * 2


@rule("Acos")
def acos_as_atan(g: Builder, x: Value) -> Value:
    """Write Acos through the tangent of a quarter of the angle, which stays between 0 and 1."""
    return g.Atan(g.Sqrt(1 - x) / (g.Sqrt(x + 1) + math.sqrt(2))) * 4


@rule("Cosh", "Sinh")
def cosh_as_exp(g: Builder, x: Value) -> Value:
    """Write Cosh with Exp, and Sinh as Cosh times Tanh, which does not cancel near 0."""
    size = g.Abs(x)
    root = g.Exp(size * 0.5)  # With half the exponent, nothing overflows before the result does.
    cosh = root * 0.5 * root + g.Exp(-size) * 0.5
    return cosh if g.node.op == "Cosh" else cosh * g.Tanh(x)


@rule("Asinh")
def asinh_as_log(g: Builder, x: Value) -> Value:
    """Write Asinh as log(x + √(x² + 1)), with a large x taken out of the root so that it is not squared."""
    size = g.Abs(x)
    large, small = g.Max(size, 1), g.Min(size, 1)
    ratio = small / large
    square = ratio * ratio
    y = g.Log(large) + log1p(g, small + square / (g.Sqrt(square + 1) + 1))
    return g.Where(x < 0, -y, y)


@rule("Acosh")
def acosh_as_log(g: Builder, x: Value) -> Value:
    """Write Acosh as log(x) + log(1 + √(1 - 1/x²)), which does not square a large x."""
    near = g.Min(x, 1e9 if x.dtype == "float64" else 1e4)  # Beyond this, the root rounds to 1.
    return g.Log(x) + log1p(g, g.Sqrt((near - 1) / near * ((near + 1) / near)))


@rule("Atanh")
def atanh_as_log(g: Builder, x: Value) -> Value:
    """Write Atanh as half the difference of log(1 + x) and log(1 - x)."""
    return (log1p(g, x) - log1p(g, -x)) * 0.5
