"""A typed graph is a model and all its bodies in one flat graph, with scopes resolved and types known.

Each value that an If, Loop or Scan hands into or out of a body goes through a *port*: a step that only
moves data. Rules written for Identity or Concat thus hold across bodies at any depth. The bodies of
other ops have no ports, and keep their signature.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from typing import TypeVar

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from affinity.graph import ValueType
from runtime.onnx_model import bodies, opsets

from ..infer import Inference
from ..value_info import NOTHING, ValueInfo
from ..weights import tensor_type

FLOAT = TensorProto.FLOAT
PORT = "port"
T = TypeVar("T")


@dataclass(eq=False)
class Scope:
    """One graph, the values that it sees, and the step that holds it."""

    graph: GraphProto
    values: ChainMap[str, Value]
    holder: Step | None


@dataclass(eq=False)
class Value:
    """A value and its uses. `stored` is the content of a weight or a Constant, or an input's default."""

    name: str
    scope: Scope
    info: ValueInfo
    producer: Step | None = None
    stored: TensorProto | None = None
    constant: bool = False
    uses: list[Use] = field(default_factory=list)

    @cached_property
    def dtype(self) -> str | None:
        """The element type, or None where no Cast applies: a sequence, an optional or an unknown type."""
        return self.info.type.dtype if self.info.type.kind == "tensor" else None

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"


@dataclass(eq=False)
class Use:
    """A use of a value as input `position` of a node, or as output `position` of a graph.

    A use as an output of the model has no `step`.
    """

    value: Value
    step: Step | None
    place: NodeProto | GraphProto
    position: int


@dataclass(eq=False)
class Step:
    """A node, or a port of one. `op` is `PORT`, a standard op's type, or `domain.type`."""

    node: NodeProto
    op: str
    scope: Scope
    holder: Step | None
    """The node in whose body this step is, or whose port it is."""
    reads: list[Use] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)

    def input(self, position: int) -> Value | None:
        return next((use.value for use in self.reads if use.position == position), None)

    def sources(self) -> Iterator[Step]:
        return (use.value.producer for use in self.reads if use.value.producer)

    def readers(self) -> Iterator[Step]:
        return (use.step for value in self.writes for use in value.uses if use.step)

    def outermost(self) -> Step:
        step = self
        while step.holder:
            step = step.holder
        return step


@dataclass(eq=False)
class TypedGraph:
    """A model as steps, each after its holder and, loops aside, its sources. Constants are not steps."""

    model: ModelProto
    opsets: dict[str, int]
    scopes: list[Scope] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Use] = field(default_factory=list)


def spread(seeds: Iterable[T], onward: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """Return `seeds` and all that `onward` leads to from them, in the order found."""
    found = dict.fromkeys(seeds)
    pending = list(found)
    for item in pending:
        for other in onward(item):
            if other not in found:
                found[other] = None
                pending.append(other)
    return found


def read_typed_graph(model: ModelProto) -> TypedGraph:
    """Return the typed graph of a loaded model with no local functions. It points into `model`. O(nodes)."""
    typed_graph = TypedGraph(model, opsets(model))
    typed_graph.inputs, typed_graph.outputs = _read_graph(
        typed_graph, Inference(model), model.graph, ChainMap(), None, []
    )
    return typed_graph


def _read_graph(
    typed_graph: TypedGraph,
    inference: Inference,
    graph: GraphProto,
    outer: ChainMap[str, Value],
    holder: Step | None,
    given: list[ValueInfo],
) -> tuple[list[Value], list[Use]]:
    """Read one graph. `given` has the types of its last inputs, for those that it does not declare."""
    scope = Scope(graph, outer.new_child(), holder)
    typed_graph.scopes.append(scope)
    declared = {info.name: info.type for info in (*graph.value_info, *graph.output, *graph.input)}

    def define(name: str, info: ValueInfo) -> Value:
        if info.type.dtype is None and name in declared:
            info = ValueInfo.of_type(declared[name])
        scope.values[name] = value = Value(name, scope, info.shaped(None))
        typed_graph.values.append(value)
        return value

    infos = [NOTHING] * (len(graph.input) - len(given)) + given
    inputs = [define(port.name, info) for port, info in zip(graph.input, infos, strict=False)]
    for tensor in graph.initializer:
        default = scope.values.maps[0].get(tensor.name)
        value = default or define(tensor.name, ValueInfo(tensor_type(tensor)))
        value.stored, value.constant = tensor, default is None or typed_graph.model.ir_version < 4
    for node in graph.node:
        read = [scope.values[name].info if name else None for name in node.input]
        if node.op_type == "Constant" and not node.domain and node.attribute and node.output:
            stored = _content(node)
            plain = "string" if "string" in node.attribute[0].name else "int64"
            value = define(node.output[0], ValueInfo(tensor_type(stored) if stored else ValueType(plain)))
            value.stored, value.constant = stored, True
            continue
        step = Step(node, f"{node.domain}.{node.op_type}" if node.domain else node.op_type, scope, holder)
        typed_graph.steps.append(step)
        reads = [_use(scope.values[name], node, at) for at, name in enumerate(node.input) if name]
        has_ports = step.op in ("If", "Loop") or (step.op == "Scan" and typed_graph.opsets.get("", 0) >= 9)
        handed = [info or NOTHING for info in read[2 * (step.op == "Loop") :]] if has_ports else []
        inner = [
            _read_graph(typed_graph, inference, body, scope.values, step, handed if step.op != "If" else [])
            for body in bodies(node)
        ]
        if inner:
            infos = [use.value.info for use in inner[0][1][step.op == "Loop" :]] if has_ports else []
        else:
            infos = inference.outputs(node, read)
        written = zip(node.output, chain(infos, repeat(NOTHING)), strict=False)
        writes = [define(name, info) if name else None for name, info in written]
        for port_reads, port_writes in _ports(step, reads, writes, inner) if has_ports and inner else ():
            typed_graph.steps.append(_connect(Step(node, PORT, scope, step), port_reads, port_writes))
        entering = [value for values, _ in inner for value in values]
        _connect(
            step,
            [use for use in (*reads, *(use for _, uses in inner for use in uses)) if not use.step],
            [value for value in (*writes, *entering) if value and not value.producer],
        )
    outputs = [_use(scope.values[info.name], graph, at) for at, info in enumerate(graph.output)]
    return [value for value in inputs if not value.constant], outputs


def _content(constant: NodeProto) -> TensorProto | None:
    """Return a Constant's tensor. Plain floats are rewritten as a tensor, whose type can be changed."""
    attribute = constant.attribute[0]
    if attribute.name in ("value_float", "value_floats"):
        scalar = attribute.name == "value_float"
        numbers = [attribute.f] if scalar else list(attribute.floats)
        attribute.Clear()
        attribute.name, attribute.type = "value", attribute.TENSOR
        attribute.t.CopyFrom(
            TensorProto(data_type=FLOAT, dims=[] if scalar else [len(numbers)], float_data=numbers)
        )
    return attribute.t if attribute.name == "value" else None


def _use(value: Value, place: NodeProto | GraphProto, position: int) -> Use:
    value.uses.append(Use(value, None, place, position))
    return value.uses[-1]


def _connect(step: Step, reads: Iterable[Use | None], writes: Iterable[Value | None]) -> Step:
    step.reads = [use for use in reads if use]
    step.writes = [value for value in writes if value]
    for use in step.reads:
        use.step = step
    for value in step.writes:
        value.producer = step
    return step


def _ports(
    step: Step, reads: list[Use], writes: list[Value | None], inner: list[tuple[list[Value], list[Use]]]
) -> Iterator[tuple[list[Use | None], list[Value | None]]]:
    """Yield what each port of a control-flow node reads and writes."""
    given = {use.position: use for use in reads}
    if step.op == "If":
        for value, *returned in zip(writes, *(outputs for _, outputs in inner), strict=False):
            yield [*returned], [value]
    else:
        entering, returned = inner[0]
        skipped, flags = (2, 1) if step.op == "Loop" else (0, 0)
        scanned = next((a.i for a in step.node.attribute if a.name == "num_scan_inputs"), 0)
        carried = len(entering) - skipped - scanned
        for at, use in enumerate(returned[flags:]):
            written = writes[at] if at < len(writes) else None
            if at < carried:
                yield [given.get(skipped + at), use], [entering[skipped + at], written]
            else:
                yield [use], [written]
        for at in range(skipped + carried, len(entering)):
            yield [given.get(at)], [entering[at]]
