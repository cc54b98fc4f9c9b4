"""Holds the rules that write LSTM, GRU and RNN step by step, and the one for ReverseSequence."""

from collections.abc import Callable

import numpy as np

from ..axes import LARGEST_TABLE, take
from ..builder import Builder, Value, require
from ..rule import rule

_MOST_STEPS = 128
"""A node is not unrolled if it has more steps than this, in both directions together."""
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PLAIN = {name.lower(): name for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")}
_WITH_ALPHA = {name.lower(): name for name in ("LeakyRelu", "ThresholdedRelu", "Elu")}
_WITH_BOTH = ("affine", "scaledtanh", "hardsigmoid")

_Activation = Callable[[Value], Value]


@rule("LSTM", "GRU", "RNN")
def recurrence_as_steps(g: Builder, x: Value, *others: Value | None) -> list[Value | None]:
    """Write an LSTM, a GRU or an RNN with a static number of steps as MatMuls and activations for each."""
    w, r, bias, lengths, *starts, peepholes = [*others, *[None] * 7][:7]
    assert w and r
    batch_first, direction = g.attributes.get("layout"), g.attributes["direction"]
    if batch_first:
        x, starts = _swapped(x), [start and _swapped(start) for start in starts]
    steps, count, width = x.size(0), 2 if direction == "bidirectional" else 1, r.size(2)
    require(0 < steps * count <= _MOST_STEPS, "the node has too many steps")
    if lengths and lengths.is_constant and (lengths.content == steps).all():
        lengths = None
    ends = lengths and g.Unsqueeze(lengths, axes=[1])
    activations, sequences, finals = _activations(g, count), [], []
    for at in range(count):
        optional = [each and g.Gather(each, at) for each in (bias, peepholes)]
        cell = _Cell(g, activations[at], g.Gather(r, at), *optional)
        inputs = cell.with_bias(x @ g.Transpose(g.Gather(w, at)))
        given = starts[: 2 if g.node.op == "LSTM" else 1]
        states: list[Value] = [g.Gather(start, at) if start else _zeros(x, width) for start in given]
        written = {}
        for step in range(steps)[:: -1 if at or direction == "reverse" else 1]:
            new = cell.step(g.Gather(inputs, step), *states)
            written[step] = new[0]
            if ends:
                running = ends > step
                written[step] = g.Where(running, new[0], 0)
                new = [g.Where(running, *pair) for pair in zip(new, states, strict=True)]
            states = new
        sequences.append([written[step] for step in range(steps)])
        finals.append([g.Where(ends > 0, state, 0) for state in states] if ends else states)
    axis = 1 if batch_first else 0
    results = [_stacked([_stacked(each, axis) for each in sequences], axis + 1) if g.wants(0) else None]
    for at, each in enumerate(zip(*finals, strict=True), 1):
        results.append(_stacked(list(each), axis) if g.wants(at) else None)
    return results


@rule("ReverseSequence")
def reverse_sequence_as_gather(g: Builder, x: Value, lengths: Value) -> Value:
    """Write a ReverseSequence as one Gather over the time and batch axes together."""
    first, second, *others = x.shape
    require(0 < first * second <= LARGEST_TABLE)
    time = g.attributes["time_axis"]
    places = np.arange(first * second).reshape(first, second)
    steps, stride = np.indices(places.shape)[time], 1 if time else second
    ends = g.Unsqueeze(lengths.cast("int32"), axes=[time])
    sources = g.Where(ends > steps, ends * stride + (places - (2 * steps + 1) * stride), places)
    return g.Gather(x.reshape([first * second, *others]), sources)


class _Cell:
    """The weights and activations of one direction."""

    def __init__(
        self,
        g: Builder,
        activations: list[_Activation],
        r: Value,
        bias: Value | None,
        peepholes: Value | None,
    ) -> None:
        self._g, self._activations, self._width = g, activations, r.size(1)
        self._r, half = g.Transpose(r), r.size(0)
        self._peepholes = peepholes and [self._gates(peepholes, at) for at in range(3)]
        self._bias = bias and take(bias, 0, range(half))
        self._state_bias = bias and take(bias, 0, range(half, 2 * half))
        self._resets_last = g.attributes.get("linear_before_reset")
        if g.node.op == "GRU" and not self._resets_last:
            self._r, self._r_last = self._gates(self._r, 0, 2), self._gates(self._r, 2)

    def with_bias(self, inputs: Value) -> Value:
        """Add the biases that are the same in each step."""
        if self._bias and self._state_bias:
            return inputs + (self._bias if self._resets_last else self._bias + self._state_bias)
        return inputs

    def step(self, x: Value, h: Value, c: Value | None = None) -> list[Value]:
        """Return the next states, given the step's input times its weight."""
        if c:
            return self._lstm(x + h @ self._r, c)
        return [self._gru(x, h) if self._g.node.op == "GRU" else self._activate(0, x + h @ self._r)]

    def _lstm(self, sums: Value, c: Value) -> list[Value]:
        def gate(at: int, state: Value) -> Value:
            part = self._gates(sums, at)
            return self._activate(0, part + state * self._peepholes[at] if self._peepholes else part)

        let_in = gate(0, c)
        keep = 1 - let_in if self._g.attributes["input_forget"] else gate(2, c)
        c = keep * c + let_in * self._activate(1, self._gates(sums, 3))
        return [gate(1, c) * self._activations[2](c), c]

    def _gru(self, x: Value, h: Value) -> Value:
        state = h @ self._r
        if self._resets_last and self._state_bias:
            state = state + self._state_bias
        both = self._activate(0, self._gates(x, 0, 2) + self._gates(state, 0, 2))
        update, reset = self._gates(both, 0), self._gates(both, 1)
        recalled = reset * self._gates(state, 2) if self._resets_last else (reset * h) @ self._r_last
        return (1 - update) * self._activate(1, self._gates(x, 2) + recalled) + update * h

    def _gates(self, joined: Value, first: int, count: int = 1) -> Value:
        return take(joined, joined.rank - 1, range(first * self._width, (first + count) * self._width))

    def _activate(self, which: int, x: Value) -> Value:
        limit = self._g.attributes.get("clip")
        return self._activations[which](x if limit is None else self._g.Clip(x, min=-limit, max=limit))


def _activations(g: Builder, directions: int) -> list[list[_Activation]]:
    """Return the activations of each direction. Those that have an alpha or a beta take them in turn."""
    usual = _USUAL[g.node.op]
    names = [name.lower() for name in g.attributes.get("activations") or usual * directions]
    require(len(names) >= len(usual) * directions)
    alphas, betas = (list(g.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta"))

    def activation(name: str) -> _Activation:
        if name in _PLAIN:
            return lambda x: g.op(_PLAIN[name], x)
        known = name in _WITH_ALPHA or (name in _WITH_BOTH and betas)
        require(known and alphas, "runtimes differ on the defaults of this activation")
        alpha, beta = alphas.pop(0), betas.pop(0) if name in _WITH_BOTH else 0
        if name in _WITH_ALPHA:
            return lambda x: g.op(_WITH_ALPHA[name], x, alpha=alpha)
        if name == "hardsigmoid":
            return lambda x: g.HardSigmoid(x, alpha=alpha, beta=beta)
        return lambda x: x * alpha + beta if name == "affine" else g.Tanh(x * beta) * alpha

    return [[activation(name) for name in names[at * len(usual) :][: len(usual)]] for at in range(directions)]


def _zeros(x: Value, width: int) -> Value:
    """Return a state of zeros. For an open batch it has one row, which the first step broadcasts."""
    batch = (x.info.type.shape or ())[1]
    return x.builder.constant(np.zeros((batch if isinstance(batch, int) else 1, width)), x.dtype)


def _swapped(x: Value) -> Value:
    return x.builder.Transpose(x, perm=[1, 0, 2])


def _stacked(parts: list[Value], axis: int) -> Value:
    g = parts[0].builder
    raised = [g.Unsqueeze(part, axes=[axis]) for part in parts]
    return g.Concat(*raised, axis=axis) if len(parts) > 1 else raised[0]
