"""Holds the rules that keep tensors without elements from a device, such as a decoder's past at its start."""

from typing import Any

import numpy as np

from affinity.graph import ValueType

from ..builder import Builder, Value, require
from ..rule import ANY_OP, rule


@rule("Concat")
def concat_without_empty_inputs(g: Builder, *inputs: Value) -> Value:
    """Leave out the inputs of a Concat that add nothing along its axis."""
    axis = g.attributes.get("axis", 1)
    kept = [x for x in inputs if not (-x.rank <= axis < x.rank and (x.info.type.shape or ())[axis] == 0)]
    require(0 < len(kept) < len(inputs))
    return g.Concat(*kept, axis=axis) if len(kept) > 1 else kept[0]


@rule(ANY_OP)
def empty_tensors_as_constants(g: Builder, *inputs: Value | None) -> list[Any]:
    """Store the result of a node whose outputs are empty, or that reads only weights and empty tensors."""
    outputs = g.node.outputs
    if all(known is None or _is_empty(known) for known in outputs):
        return [known and _empty(g, known) for known in outputs]
    computed = [x for x in inputs if x and not x.is_constant]
    require(computed and all(_is_empty(x.info.type) for x in computed))
    results = g.again(*(_empty(g, x.info.type) if x in computed and x else x for x in inputs))
    require(all(result.is_constant for result in results), "the result cannot be computed while planning")
    return results


def _is_empty(known: ValueType) -> bool:
    plain = known.kind == "tensor" and known.dtype not in (None, "string")
    return plain and known.static and 0 in (known.shape or ())


def _empty(g: Builder, known: ValueType) -> Value:
    shape: Any = known.shape
    return g.constant(np.zeros(shape), known.dtype)
