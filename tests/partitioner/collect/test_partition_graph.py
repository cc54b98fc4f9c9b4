import os
import subprocess
import sys

import networkx as nx
import pytest

from partitioner.core.errors import ModelError, OptionError
from partitioner.planning.collect import STRATEGIES, partition_graph
from tests.partitioner.collect.graphs import parse


def test_nodes_and_devices_may_be_any_hashable_values():
    graph = nx.MultiDiGraph([(("t", 1), 2.5), (("t", 1), 2.5), (2.5, "end")])
    nx.set_node_attributes(graph, {("t", 1): 0, 2.5: 0, "end": ("gpu", 1)}, "where")
    before = graph.copy()
    assert partition_graph(graph, device="where") == [{("t", 1), 2.5}, {"end"}]
    assert nx.utils.graphs_equal(graph, before)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_empty_graph_has_no_subgraphs(strategy):
    assert partition_graph(nx.DiGraph(), strategy=strategy) == []


@pytest.mark.parametrize(
    ("text", "cycle"),
    [("a0 a1:a0,a3 b2:a1 a3:b2", "'a1' -> 'b2' -> 'a3' -> 'a1'"), ("a0 a1:a1", "'a1' -> 'a1'")],
)
def test_a_cycle_is_spelled_out(text, cycle):
    with pytest.raises(ModelError, match=f"cycle: {cycle}\\."):
        partition_graph(parse(text))


def test_a_node_without_a_device_is_named():
    with pytest.raises(ModelError, match=r"Node 'a1' has no 'devise' attribute\. Did you mean 'device'"):
        partition_graph(parse("a1"), device="devise")


def test_a_list_of_devices_is_refused():
    graph = nx.DiGraph()
    graph.add_node("n", device=["GPU", "CPU"])
    with pytest.raises(ModelError, match="Node 'n' has the unhashable device"):
        partition_graph(graph)


def test_wrong_arguments():
    with pytest.raises(OptionError, match="DiGraph, not Graph"):
        partition_graph(nx.Graph())
    with pytest.raises(OptionError, match="'fewest' or 'connected'"):
        partition_graph(parse("a1"), strategy="least")


def test_the_result_is_the_same_under_any_hash_seed():
    script = """
import networkx as nx
from partitioner.planning.collect import STRATEGIES, partition_graph
edges = [(f"n{max(e)}", f"n{min(e)}") for e in nx.gnm_random_graph(80, 140, seed=1).edges]
graph = nx.DiGraph(edges)
nx.set_node_attributes(graph, {node: f"device {int(node[1:]) % 3}" for node in graph}, "device")
print([[sorted(part) for part in partition_graph(graph, strategy=strategy)] for strategy in STRATEGIES])
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(printed) == 1
