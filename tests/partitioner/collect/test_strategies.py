"""Both strategies, on seeded random graphs, against brute force and networkx."""

import random

import networkx as nx
import pytest

from affinity.union_find import UnionFind
from partitioner.planning.collect import check, collect
from partitioner.planning.collect.tarjan import cyclic_components
from tests.partitioner.collect.graphs import as_digraph, assert_valid, brute_force_minimum, random_dag


@pytest.mark.parametrize("devices", [2, 3, 4])
def test_fewest_is_the_minimum(devices):
    optimal = 0
    for seed in range(300):
        graph = random_dag(seed, 4 + seed % 11, devices)
        result, minimum = collect(*graph), brute_force_minimum(*graph)
        assert_valid(as_digraph(*graph), result.subgraphs)
        assert result.lower_bound <= minimum
        optimal += len(result.subgraphs) == minimum
        if devices == 2:
            assert result.lower_bound == len(result.subgraphs) == minimum
    assert optimal >= 0.98 * 300


def test_the_bound_adds_up_the_runs_of_each_device():
    """One path goes A, B, A and another C, B, C, so five are needed though no path has over three."""
    result = collect([[], [0], [1], [], [3], [4]], [0, 1, 0, 2, 1, 2])
    assert result.lower_bound == len(result.subgraphs) == 5


@pytest.mark.parametrize("devices", [2, 3, 6, 40])
def test_connected_gives_connected_subgraphs_that_sort(devices):
    rings = 0
    for seed in range(100):
        graph = random_dag(seed, 10 + seed, devices)
        digraph = as_digraph(*graph)
        connected, fewest = collect(*graph, strategy="connected"), collect(*graph)
        assert_valid(digraph, connected.subgraphs)
        assert_valid(digraph, fewest.subgraphs)
        assert all(nx.is_weakly_connected(digraph.subgraph(nodes)) for nodes in connected.subgraphs)
        assert (
            connected.lower_bound == fewest.lower_bound <= len(fewest.subgraphs) <= len(connected.subgraphs)
        )
        rings += len(connected.rings)
    assert rings


def test_tarjan_agrees_with_networkx():
    for seed in range(200):
        graph = nx.gnm_random_graph(30, seed % 70, seed, directed=True)
        expected = [sorted(c) for c in nx.strongly_connected_components(graph) if len(c) > 1]
        assert sorted(cyclic_components([list(graph[v]) for v in graph])) == sorted(expected)


def test_tarjan_follows_a_cycle_of_any_length():
    assert cyclic_components([[(v + 1) % 50_000] for v in range(50_000)]) == [list(range(50_000))]


def test_union_find_agrees_with_networkx():
    for seed in range(50):
        graph = nx.gnm_random_graph(40, seed, seed)
        sets = UnionFind(40)
        joins = sum(sets.union(*edge) for edge in random.Random(seed).sample(list(graph.edges), seed))
        components = sorted(nx.connected_components(graph), key=min)
        assert joins == 40 - len(components)
        assert sets.numbered() == [next(i for i, c in enumerate(components) if v in c) for v in graph]


@pytest.mark.parametrize(
    ("subgraphs", "complaint"),
    [
        ([[0], [1]], "Node 2 is in no subgraph"),
        ([[0], [1], [2], [2]], "again"),
        ([[0, 1], [2]], "devices differ"),
        ([[0, 2], [1]], "has not run"),
        ([[0], [], [1], [2]], "empty"),
        ([[0], [1], [2, 3]], "not a node with a device"),
        ([[0], [1], [2]], "must stay together"),
    ],
)
def test_the_checker_refuses(subgraphs, complaint):
    with pytest.raises(ValueError, match=complaint):
        check([[], [0], [1], []], [0, 1, 0, -1], subgraphs, must=[[0, 2]])
