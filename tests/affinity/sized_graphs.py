"""Small graphs with sizes, and plain restatements of need and stage time to check placements against."""

import random

from affinity.graph import Graph, ValueType


def sized_graph(nodes, input_bytes=4):
    """Each node is (the nodes it reads, its output's bytes, {weight name: bytes}). Sinks are outputs."""
    names, sizes = ["x", *(f"v{n}" for n in range(len(nodes)))], [input_bytes, *(n[1] for n in nodes)]
    reads = []
    for before, _, weights in nodes:
        for name, nbytes in weights.items():
            if name not in names:
                names.append(name)
                sizes.append(nbytes)
        reads.append((*([b + 1 for b in before] or [0]), *(names.index(name) for name in weights)))
    labels = [f"n{n}" for n in range(len(nodes))]
    return Graph(
        names=labels,
        ops=["Op"] * len(nodes),
        reads=reads,
        writes=[(n + 1,) for n in range(len(nodes))],
        copied=[False] * len(nodes),
        origins=labels,
        value_names=names,
        types=[ValueType("uint8", (size,)) for size in sizes],
        constant=[value > len(nodes) for value in range(len(names))],
        inputs=[0],
        outputs=[n + 1 for n in range(len(nodes)) if not any(n + 1 in read for read in reads)],
        attributes=lambda node: {},
        small_constant=lambda value: None,
    )


def chain(weights, outputs=None):
    outputs = outputs or [4] * len(weights)
    return sized_graph([([n - 1] if n else [], outputs[n], {f"w{n}": w}) for n, w in enumerate(weights)])


def random_graph(chance: random.Random, count):
    nodes = []
    for node in range(count):
        before = chance.sample(range(max(0, node - 3), node), min(node, chance.choice([1, 1, 2])))
        weight = {f"w{chance.randrange(2 * count)}": chance.randint(1, 100)} if chance.random() < 0.8 else {}
        nodes.append((before, chance.randint(1, 30), weight))
    return sized_graph(nodes)


def need(graph, nodes):
    """Weights once, plus the most bytes of touched values alive at any of `nodes`."""
    touched = {value for node in nodes for value in (*graph.reads[node], *graph.writes[node])}

    def alive(value, node):
        wanted = value in graph.outputs or max(graph.readers[value]) >= node
        return not graph.constant[value] and graph.producer[value] <= node and wanted

    peak = max((sum(graph.types[v].nbytes for v in touched if alive(v, n)) for n in nodes), default=0)
    return peak + sum(graph.types[value].nbytes for value in touched if graph.constant[value])


def members(labels, device):
    return [node for node, label in enumerate(labels) if label == device]


def fits(graph, labels, budgets):
    return all(
        budget.nbytes is None or need(graph, members(labels, device)) <= budget.nbytes
        for device, budget in enumerate(budgets)
    )


def stage_times(graph, seconds, links, labels):
    times = []
    for device, link in enumerate(links):
        nodes = members(labels, device)
        entering, leaving = graph.boundary(nodes)
        moved = sum(link.per_value + link.per_byte * graph.types[v].nbytes for v in entering + leaving)
        times.append(moved + sum(seconds[node][device] for node in nodes))
    return times
