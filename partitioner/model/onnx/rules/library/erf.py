"""Holds the rule for Erf, which ONNX's own definition of GELU leads to."""

from ..builder import Builder, Value, require
from ..rule import rule

_LIMIT = 4.0
_TERMS = (1.1283139, 0.10364077, -0.0016151408)
"""The a, b and c that make the largest relative error up to the limit as small as it can be."""


@rule("Erf", bound=6e-5)
def erf_as_tanh(g: Builder, x: Value) -> Value:
    """Write erf(x) as tanh(x(a + bx² + cx⁴)). Beyond the clip, both are 1 to seven digits."""
    require(x.is_float)
    x = g.Clip(x, min=-_LIMIT, max=_LIMIT)
    square, (a, b, c) = x * x, _TERMS
    return g.Tanh(x * ((square * c + b) * square + a))
