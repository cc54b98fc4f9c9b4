"""Labelled graphs for the collector's tests, and oracles that share no code with it."""

import itertools
import random

import networkx as nx

from partitioner.planning.collect import collect


def parse(text):
    """`a1 a2:a1,b1` is a node a1, and a node a2 that reads a1 and b1. The first letter is the device."""
    graph = nx.DiGraph()
    for word in text.split():
        name, _, sources = word.partition(":")
        graph.add_node(name, device=name[0])
        graph.add_edges_from((source, name) for source in sources.split(",") if source)
    return graph


def collect_text(text, **options):
    """`collect` on a graph written in a topological order, with names in groups. Gives names too."""
    graph = parse(text)
    names = list(graph)
    for key in ("must", "should", "patterns"):
        options[key] = [[names.index(name) for name in group.split()] for group in options.get(key, ())]
    if sizes := options.pop("sizes", None):
        options["transfers"] = [
            (names.index(name), [names.index(reader) for reader in graph[name]], sizes.get(name, 100))
            for name in names
        ]
    predecessors = [[names.index(source) for source in graph.pred[name]] for name in names]
    labels = [-1 if name[0] == "k" else ord(name[0]) - ord("a") for name in names]
    result = collect(predecessors, labels, **options)
    return [" ".join(names[node] for node in nodes) for nodes in result.subgraphs], result


def random_dag(seed, nodes, devices):
    """Predecessors and labels. Some graphs are sparse and some dense."""
    draw = random.Random(seed)
    density = draw.choice([1.0, 2.0, 4.0, 6.0]) / nodes
    predecessors = [[u for u in range(v) if draw.random() < density] for v in range(nodes)]
    return predecessors, [draw.randrange(devices) for _ in range(nodes)]


def as_digraph(predecessors, labels):
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"device": label}) for node, label in enumerate(labels))
    graph.add_edges_from((u, v) for v, before in enumerate(predecessors) for u in before)
    return graph


def assert_valid(graph, parts):
    home = {node: index for index, part in enumerate(parts) for node in part}
    assert sum(map(len, parts)) == len(home) and set(home) == set(graph)
    assert all(len({graph.nodes[node]["device"] for node in part}) == 1 for part in parts)
    assert all(home[u] <= home[v] for u, v in graph.edges())


def brute_force_minimum(predecessors, labels):
    """The fewest subgraphs: breadth first over all sets of finished nodes, trying every next subgraph."""
    needs = [sum(1 << u for u in before) for before in predecessors]
    reached = frontier = {0}
    for subgraphs in itertools.count():
        if (1 << len(labels)) - 1 in frontier:
            return subgraphs
        after = set()
        for done, device in itertools.product(frontier, set(labels)):
            grown = [done]
            for node, label in enumerate(labels):
                if label == device and not done >> node & 1:
                    grown += [state | 1 << node for state in grown if needs[node] & ~state == 0]
            after.update(grown)
        frontier, reached = after - reached, reached | after
    raise AssertionError
