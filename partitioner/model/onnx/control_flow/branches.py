"""Finds the places where an ONNX model branches, and the inputs that decide them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from runtime.onnx_model import all_nodes, bodies

from ...dependencies import RANDOM, UNKNOWN, Dependencies, Place, Summary
from ..infer import Inference, is_random
from ..inline import FunctionKey, callee, expanded_size, local_functions
from ..load import OnnxInput, load_model
from ..propagate import constant_tensor
from ..value_info import NOTHING, ValueInfo

_GRAPHS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


class _Value(NamedTuple):
    id: int
    info: ValueInfo = NOTHING


_Scope = MutableMapping[str, _Value]


def summarise(model: OnnxInput, leaves: frozenset[str]) -> tuple[Summary, list[str], set[str]]:
    """Return the main graph's summary, the names of its inputs, and the names that can be leaves."""
    proto = load_model(model)
    graph, functions = proto.graph, local_functions(proto)
    entered = {key: function for key, function in functions.items() if leaves.isdisjoint(_spellings(key))}
    expanded_size(graph.node, entered)  # Refuses recursion.
    weights = {tensor.name for tensor in graph.initializer} if proto.ir_version < 4 else set()
    inputs = [value for value in graph.input if value.name not in weights]
    reader = _Reader(_Shared(proto, Inference(proto), leaves), Dependencies(len(inputs)), "")
    given = {
        v.name: _Value(reader.dependencies.input(at), ValueInfo.of_type(v.type))
        for at, v in enumerate(inputs)
    }
    outputs = reader.graph(graph, ChainMap(), given, ())
    nodes = all_nodes([*graph.node, *(node for function in functions.values() for node in function.node)])
    known = {name for key in (*functions, *map(callee, nodes)) for name in _spellings(key)}
    return reader.dependencies.summarise(outputs), list(given), known


def _spellings(key: FunctionKey) -> tuple[str, ...]:
    domain, name, _ = key
    return name, f"{domain}.{name}", f"{domain}::{name}"


@dataclass
class _Shared:
    model: ModelProto
    inference: Inference
    leaves: frozenset[str]
    summaries: dict[FunctionKey, Summary] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.functions = local_functions(self.model)

    def summary(self, key: FunctionKey) -> Summary:
        if key not in self.summaries:
            function = self.functions[key]
            reader = _Reader(self, Dependencies(len(function.input)), repr(key))
            scope = {name: _Value(reader.dependencies.input(at)) for at, name in enumerate(function.input)}
            reader.nodes(function.node, scope, ())
            self.summaries[key] = reader.dependencies.summarise(
                [reader.find(scope, name).id for name in function.output]
            )
        return self.summaries[key]


@dataclass
class _Reader:
    shared: _Shared
    dependencies: Dependencies
    function: str

    def find(self, scope: _Scope, name: str) -> _Value:
        return scope.get(name, _Value(UNKNOWN)) if name else _Value(self.dependencies.value())

    def graph(self, graph: GraphProto, outer: _Scope, given: _Scope, path: tuple[str, ...]) -> list[int]:
        weights = {
            tensor.name: _Value(self.dependencies.value(), ValueInfo.of_tensor(tensor))
            for tensor in graph.initializer
        }
        scope = ChainMap({**weights, **given}, outer)
        self.nodes(graph.node, scope, path)
        return [self.find(scope, value.name).id for value in graph.output]

    def nodes(self, nodes: Iterable[NodeProto], scope: _Scope, path: tuple[str, ...]) -> None:
        for node in nodes:
            written = self._node(node, [self.find(scope, name) for name in node.input], scope, path)
            scope.update(zip(node.output, written, strict=False))

    def _node(
        self, node: NodeProto, read: list[_Value], scope: _Scope, path: tuple[str, ...]
    ) -> list[_Value]:
        key, ids = callee(node), [value.id for value in read]
        is_leaf = not self.shared.leaves.isdisjoint(_spellings(key))
        held = [attribute for attribute in node.attribute if attribute.type in _GRAPHS]
        if (
            not node.domain
            and node.op_type in ("If", "Loop", "Scan")
            and read
            and len(bodies(node)) == len(held)
        ):
            walk = self._if if node.op_type == "If" else self._loop
            return [*map(_Value, walk(node, read, scope, path))]
        if held and not is_leaf:
            self._place(node, path, "what it runs", [*ids, UNKNOWN])
            for body in bodies(node):
                self.graph(
                    body, scope, {v.name: _Value(UNKNOWN) for v in body.input}, (*path, node.name, body.name)
                )
        if key in self.shared.functions and not is_leaf:
            outputs = self.dependencies.call(self.shared.summary(key), ids, (*path, node.name, node.op_type))
            return [_Value(self.dependencies.value([output, *[UNKNOWN] * bool(held)])) for output in outputs]
        if node.domain or held or key in self.shared.functions:
            return [_Value(self.dependencies.value([*ids, UNKNOWN]))] * len(node.output)
        return self._plain(node, read)

    def _plain(self, node: NodeProto, read: list[_Value]) -> list[_Value]:
        inputs = [value.info if name else None for name, value in zip(node.input, read, strict=True)]
        if any(attribute.ref_attr_name for attribute in node.attribute):
            infos = [NOTHING] * len(node.output)
        elif node.op_type == "Constant":
            infos = [ValueInfo.of_tensor(constant_tensor(node))]
        else:
            infos = self.shared.inference.outputs(node, inputs)
        sources = [value.id for value in read] + [RANDOM] * is_random(node, inputs)
        return [
            _Value(self.dependencies.value(sources if info.tensor is None else ()), info) for info in infos
        ]

    def _place(self, node: NodeProto, path: tuple[str, ...], question: str, deciders: Sequence[int]) -> None:
        self.dependencies.places.append(
            Place(node.name, node.op_type, path, question, tuple(deciders), self.function)
        )

    def _if(self, node: NodeProto, read: list[_Value], scope: _Scope, path: tuple[str, ...]) -> list[int]:
        self._place(node, path, "its condition", [read[0].id])
        known = read[0].info.small()
        dead = None if known is None else "else_branch" if known.all() else "then_branch"
        outputs = [self.dependencies.value([read[0].id]) for _ in node.output]
        for branch in node.attribute:
            if branch.name != dead:
                results = self.graph(branch.g, scope, {}, (*path, node.name, branch.name))
                for output, result in zip(outputs, results, strict=False):
                    self.dependencies.feed(output, [result])
        return outputs

    def _loop(self, node: NodeProto, read: list[_Value], scope: _Scope, path: tuple[str, ...]) -> list[int]:
        dependencies, body, is_loop = self.dependencies, bodies(node)[0], node.op_type == "Loop"
        scanned = next((a.i for a in node.attribute if a.name == "num_scan_inputs"), 0)
        scanned = (
            0 if is_loop else scanned or len(read)
        )  # A caller may set it; then any input may be scanned.
        deciders = read[:2] if is_loop else [v for v in read[len(read) - scanned :] if not v.info.type.static]
        trips = dependencies.value(value.id for value in deciders)
        self._place(node, path, "its number of trips", [trips])
        formal = [dependencies.value([value.id]) for value in read[max(len(read) - len(body.input), 0) :]]
        formal += [dependencies.value() for _ in body.input[len(formal) :]]
        given = {value.name: _Value(own) for value, own in zip(body.input, formal, strict=True)}
        results = self.graph(body, scope, given, (*path, node.name, "body"))
        for carried, result in zip(formal[is_loop : len(formal) - scanned] or formal, results, strict=False):
            dependencies.feed(carried, [result])
        if is_loop:
            dependencies.feed(trips, results[:1])
        starts = [*formal[2 * is_loop : len(formal) - scanned], *[trips] * len(results)]
        return [
            dependencies.value([trips, result, start])
            for result, start in zip(results[is_loop:], starts, strict=False)
        ]
