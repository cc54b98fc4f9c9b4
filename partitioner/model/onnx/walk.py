"""Finds, renames and hands out the names of values in ONNX protos, with their bodies and scopes."""

from collections.abc import Iterable, Mapping

from onnx import GraphProto, NodeProto

from runtime.onnx_model import all_graphs, all_nodes, bodies


def given_names(graph: GraphProto) -> list[str]:
    """Return the values that `graph` has before any node runs: its inputs and its weights."""
    return [*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)]


def defined_names(graph: GraphProto) -> list[str]:
    """Return the values that `graph` itself defines."""
    return given_names(graph) + [name for node in graph.node for name in node.output if name]


def free_names(body: GraphProto) -> list[str]:
    """Return the outer values that `body` reads or returns, at any depth, each once."""
    own = {"", *defined_names(body)}
    used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
    return [name for name in dict.fromkeys(used) if name not in own]


def captures(node: NodeProto) -> list[str]:
    """Return the outer values that any body of `node` needs, each once."""
    held = bodies(node)
    return list({name: None for body in held for name in free_names(body)}) if held else []


def reads(node: NodeProto) -> list[str]:
    """Return the inputs of `node` by position, then the values that its bodies capture."""
    return [*node.input, *captures(node)]


def rename(node: NodeProto, names: Mapping[str, str]) -> None:
    """Rename, in place, the values that `node` reads, captures and writes. Bodies keep their own names."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    if captured := {name: names[name] for name in captures(node) if name in names}:
        for body in bodies(node):
            own = set(defined_names(body))
            rename_in_graph(body, {old: new for old, new in captured.items() if old not in own})


def rename_in_graph(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Rename values, in place, wherever `graph` declares, defines or reads them."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        rename(node, names)


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Replace the nodes of `graph` by copies of `nodes`, which may be its own."""
    kept = list(nodes)
    del graph.node[:]
    graph.node.extend(kept)


class Names:
    """Hands out names that are not yet taken. O(1) for each, amortised."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        """Take and return `wanted` if it is free, else `wanted_2`, `wanted_3` and so on."""
        name = wanted
        while name in self._taken:
            self._next[wanted] = number = self._next.get(wanted, 1) + 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name

    @classmethod
    def of_values(cls, graph: GraphProto) -> "Names":
        return cls(name for inner in all_graphs(graph) for name in defined_names(inner))

    @classmethod
    def of_nodes(cls, graph: GraphProto) -> "Names":
        return cls(node.name for node in all_nodes(graph.node))
