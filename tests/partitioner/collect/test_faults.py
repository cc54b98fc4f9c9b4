"""Graphs on which partitioners are known to fail."""

import json

import networkx as nx
import pytest

from partitioner.planning.collect import STRATEGIES, Ring, partition_graph
from tests.models import shared_file
from tests.partitioner.collect.graphs import assert_valid, collect_text, parse

strategies = pytest.mark.parametrize("strategy", STRATEGIES)

PAIR = "a1 b1 a2:a1,b1 b2:b1,a1"


@strategies
def test_halves_that_need_each_other_though_no_path_reenters_a_device(strategy):
    parts, result = collect_text(PAIR, strategy=strategy)
    assert parts == ["a1", "b1 b2", "a2"]
    assert result.lower_bound == 3


def test_the_ring_and_the_isolated_node_are_reported():
    assert collect_text(PAIR, strategy="connected")[1].rings == [Ring(subgraphs=(0, 1), isolated=2)]


@pytest.mark.parametrize("pairs", [4, 50])
def test_a_ring_of_pairs(pairs):
    names = [f"{'ab'[i % 2]}{i}" for i in range(pairs)]
    graph = parse(" ".join([*names, *(f"{name}_:{name},{names[i - 1]}" for i, name in enumerate(names))]))
    fewest, connected = partition_graph(graph), partition_graph(graph, strategy="connected")
    assert_valid(graph, fewest)
    assert_valid(graph, connected)
    assert (len(fewest), len(connected)) == (3, pairs + 1)


def test_two_chains_that_cross_through_another_device():
    text = "a1 a3 bu:a1 bv:a3 a2:a1,bv a4:a3,bu"
    assert collect_text(text)[0] == ["a1 a3", "bu bv", "a2 a4"]
    assert_valid(parse(text), partition_graph(parse(text), strategy="connected"))


def test_a_bridge_between_two_rings_stays_whole():
    parts, result = collect_text(
        f"{PAIR} c1:a2,b2 c2:c1 c3:c2,b2 a3:c3 b3:c3 a4:a3,b3 b4:b3,a3", strategy="connected"
    )
    assert "c1 c2 c3" in parts
    assert len(parts) == 7
    assert len(result.rings) == 2


@strategies
def test_a_shared_constant_connects_nothing(strategy):
    assert collect_text("k1 k2:k1 ap:k2 bq:ap ar:bq,k2", strategy=strategy)[0] == ["ap", "bq", "ar"]


@strategies
def test_a_ring_whose_only_fused_edges_come_from_constants(strategy):
    parts, _ = collect_text("ka kb a1:ka b1:kb a2:ka,b1 b2:kb,a1", strategy=strategy, should=["ka a1 a2"])
    assert sorted(" ".join(parts).split()) == ["a1", "a2", "b1", "b2"]
    assert "a1 a2" in parts


@pytest.mark.parametrize("text", ["a1 b1 a2:a1,b1", "b1 a1 a2:a1,b1", "a2:a1,b1 a1 b1"])
@strategies
def test_the_order_of_the_file_does_not_matter(text, strategy):
    assert partition_graph(parse(text), strategy=strategy) == [{"b1"}, {"a1", "a2"}]


@strategies
def test_of_two_units_that_share_a_node_and_interleave_one_is_reported(strategy):
    parts, result = collect_text(
        "adq aop1:adq aq1:aop1 b:aq1 adq2:b aop2:adq,adq2 aq2:aop2",
        strategy=strategy,
        should=["adq aop1 aq1", "adq adq2 aop2 aq2"],
    )
    assert parts == ["adq aop1 aq1", "b", "adq2 aop2 aq2"]
    assert result.broken == [1]


@pytest.mark.parametrize("run", [1, 7, 20_000])
@strategies
def test_a_long_chain_needs_no_recursion(run, strategy):
    graph = nx.path_graph(20_000, nx.DiGraph)
    nx.set_node_attributes(graph, {node: node // run % 3 for node in graph}, "device")
    assert len(partition_graph(graph, strategy=strategy)) == -(-20_000 // run)


def test_a_chain_ahead_of_a_ring_is_not_peeled():
    chain = " ".join(f"a_{i}:a_{i - 1}" for i in range(1, 200))
    parts, result = collect_text(f"a_0 {chain} a1:a_199 b1 a2:a1,b1 b2:b1,a1", strategy="connected")
    assert (len(parts), len(result.rings)) == (3, 1)


def test_a_chain_inside_a_ring_is_not_peeled():
    inner = " ".join(f"{d}_{i}:{d}_{i - 1}" for d in "ab" for i in range(1, 100))
    parts, _ = collect_text(f"a1 b1 a_0:b1 b_0:a1 {inner} a2:a1,a_99 b2:b1,b_99", strategy="connected")
    assert len(parts) == 4


def test_the_graphs_of_openvinos_own_collector_tests():
    cases = json.loads(shared_file("cases/hetero_graphs.json").read_text())
    assert cases
    for case in cases:
        ops = {node["name"]: node for node in case["nodes"] if node["kind"] == "op"}
        graph = nx.DiGraph()
        graph.add_nodes_from((name, {"device": node["device"]}) for name, node in ops.items())
        graph.add_edges_from((u, name) for name, node in ops.items() for u in node["inputs"] if u in ops)
        assert_valid(graph, partition_graph(graph, strategy="connected"))
        assert_valid(graph, parts := partition_graph(graph))
        assert len(parts) <= case["minimum"], case["name"]
