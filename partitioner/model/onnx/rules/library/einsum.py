"""Holds the rule that writes Einsum with MatMul, one pair of operands at a time."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder, Value, require
from ..rule import rule
from .formulas import reduced


@dataclass(frozen=True)
class _Term:
    """A value with a label for each axis. The axes of an ellipsis are `.0` for its last, `.1`, and so on."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.value.size(self.labels.index(label)) for label in labels]

    def ones(self) -> set[str]:
        """Return the labels of the axes that are known to have length 1."""
        shape = self.value.info.type.shape or ()
        return {label for label, size in zip(self.labels, shape, strict=True) if size == 1}


@rule("Einsum")
def einsum_as_matmul(g: Builder, *operands: Value) -> Value:
    """Write Einsum with Transpose, MatMul and ReduceSum."""
    terms, result = _parsed(g.attributes["equation"], operands)
    first, *others = (_without_repeats(g, term) for term in terms)
    for at, second in enumerate(others):
        later = {*result, *(label for term in others[at + 1 :] for label in term.labels)}
        first = _product(g, first, second, later)
    return _arranged(g, _summed(g, first, result), result)


def _parsed(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    """Return the operands with their labels, and the labels of the result."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    texts = inputs.split(",")
    require(len(texts) == len(operands), "the equation does not fit the inputs")
    terms = [_Term(x, _labels(text, x.rank - len(text) + 3)) for text, x in zip(texts, operands, strict=True)]
    require(
        all(len(term.labels) == term.value.rank for term in terms), "the equation does not fit the inputs"
    )
    known = {label for term in terms for label in term.labels}
    if not arrow:
        output = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    result = _labels(output, sum(label.startswith(".") for label in known))
    require(len(known.intersection(result)) == len(result), "the equation's result has an unknown label")
    return terms, result


def _labels(text: str, hidden: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    return [*before, *(f".{at}" for at in reversed(range(hidden if ellipsis else 0))), *after]


def _without_repeats(g: Builder, term: _Term) -> _Term:
    """Take the diagonal of the axes that share a label."""
    x, labels = term.value, term.labels
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return term
    pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
    rest, size = [axis for axis in range(x.rank) if axis not in pair], x.size(pair[0])
    require(size == x.size(pair[1]))
    flat = _transposed(g, x, rest + pair).reshape([*map(x.size, rest), size * size])
    diagonal = g.Gather(flat, np.arange(size) * (size + 1), axis=len(rest))
    return _without_repeats(g, _Term(diagonal, [*(labels[axis] for axis in rest), repeated]))


def _product(g: Builder, a: _Term, b: _Term, later: Collection[str]) -> _Term:
    """Multiply two terms, and sum over the labels that nothing reads later."""
    # An axis of length 1 is broadcast, so it counts as absent if the other operand's is longer.
    a, b = _unbroadcast(g, a, b), _unbroadcast(g, b, a)
    a, b = _summed(g, a, {*later, *b.labels}), _summed(g, b, {*later, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in later]
    inner = [label for label in a.labels if label not in later]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    labels = batch + left + right
    if not inner:
        return _Term(_arranged(g, a, labels) * _arranged(g, b, labels), labels)
    if a.value.info.type.static and b.value.info.type.static:
        product = _matrices(g, a, batch, left, inner) @ _matrices(g, b, batch, inner, right)
        return _Term(product.reshape(a.sizes(batch + left) + b.sizes(right)), labels)
    # Open axes cannot be merged by a constant shape, so MatMul broadcasts all but one of each kind.
    outer, row, column = batch + left[:-1] + right[:-1] + inner[:-1], left[-1:], right[-1:]
    rows = _arranged(g, a, [*outer, *(row or ["row"]), inner[-1]])
    columns = _arranged(g, b, [*outer, inner[-1], *(column or ["column"])])
    labels = outer + (row or ["row"]) + (column or ["column"])
    return _summed(g, _Term(rows @ columns, labels), later)


def _unbroadcast(g: Builder, term: _Term, other: _Term) -> _Term:
    stretched = term.ones().intersection(other.labels) - other.ones()
    return _summed(g, term, set(term.labels) - stretched)


def _summed(g: Builder, term: _Term, kept: Collection[str]) -> _Term:
    """Sum over the axes whose labels are not kept."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if axes and term.ones().issuperset(term.labels[axis] for axis in axes):
        value = g.Squeeze(term.value, axes=axes)
    else:
        value = reduced(g, "ReduceSum", term.value, axes, keep=False)
    return _Term(value, [label for label in term.labels if label in kept])


def _matrices(g: Builder, term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    """Return a term as a stack of matrices, of rank 4 at most."""
    groups = [group for group in (batch[:-1], batch[-1:]) if group] + [rows, columns]
    x = _arranged(g, term, batch + rows + columns)
    return x.reshape([math.prod(term.sizes(group)) for group in groups])


def _arranged(g: Builder, term: _Term, labels: Sequence[str]) -> Value:
    """Return a term with its axes in the order of `labels`. A label that it lacks gets length 1."""
    x = _transposed(g, term.value, [term.labels.index(label) for label in labels if label in term.labels])
    missing = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return g.Unsqueeze(x, axes=missing) if missing else x


def _transposed(g: Builder, x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else g.Transpose(x, perm=order)
