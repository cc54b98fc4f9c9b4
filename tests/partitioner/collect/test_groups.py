"""Groups that must or should stay whole, and what is done with slack."""

import random

import networkx as nx
import pytest

from partitioner.planning.collect import STRATEGIES, close_groups, collect
from tests.partitioner.collect.graphs import as_digraph, assert_valid, collect_text, random_dag

strategies = pytest.mark.parametrize("strategy", STRATEGIES)


def random_groups(seed, nodes):
    draw = random.Random(seed)
    return [draw.sample(range(nodes), draw.randint(1, 3)) for _ in range(draw.randrange(5))]


def test_closed_groups_are_the_cycles_through_the_groups():
    for seed in range(200):
        predecessors, labels = random_dag(seed, 20, 1)
        groups = random_groups(seed, 20)
        graph = as_digraph(predecessors, labels)
        for group in groups:
            nx.add_cycle(graph, group)
        expected = sorted(sorted(c) for c in nx.strongly_connected_components(graph) if len(c) > 1)
        assert close_groups(predecessors, groups) == expected


@strategies
def test_any_groups_give_a_valid_partition(strategy):
    for seed in range(300):
        predecessors, labels = random_dag(seed, 20, 2 + seed % 2)
        must = close_groups(predecessors, random_groups(seed, 20))
        for group in must:
            for node in group:
                labels[node] = labels[group[0]]
        should, patterns = random_groups(seed + 1000, 20), random_groups(seed + 2000, 20)
        result = collect(predecessors, labels, strategy=strategy, must=must, should=should, patterns=patterns)
        assert_valid(as_digraph(predecessors, labels), result.subgraphs)
        whole = [any(set(group) <= set(nodes) for nodes in result.subgraphs) for group in [*should, *must]]
        assert result.broken == [index for index, kept in enumerate(whole) if not kept]
        assert result.lower_bound == collect(predecessors, labels).lower_bound


@strategies
def test_a_must_group_absorbs_what_lies_between(strategy):
    assert collect_text("a1 a2:a1 b1 a3:a2,b1", strategy=strategy, must=["a1 a3"])[0] == ["b1", "a1 a2 a3"]


def test_a_must_group_around_another_device_is_refused():
    with pytest.raises(ValueError, match="devices differ"):
        collect_text("a1 b1:a1 a2:b1", must=["a1 a2"])


def test_a_unit_may_cost_a_subgraph_but_a_pattern_never_does():
    text, group = "a1 b1:a1 a2:b1 b2:a2 a3 b3:a3 a4:b3 b4:a4", ["a2 a3"]
    assert len(collect_text(text, patterns=group)[0]) == 4
    parts, result = collect_text(text, should=group)
    assert (len(parts), result.broken, result.lower_bound) == (6, [], 4)


def test_a_unit_with_its_own_device_in_between_stays_whole():
    parts, result = collect_text("a0 b0:a0 a1 b1:a1 a2:a1 a3:a1,a2,b0", should=["a1 a3"])
    assert "a1 a2 a3" in parts
    assert result.broken == []


SKIP = "a0 b0:a0 a1:a0 a2:a1 a3:a2 a4:a3 a5:a4,b0"


@pytest.mark.parametrize(
    ("small", "first"), [("a1", "a0 a1"), ("a2", "a0 a1 a2"), ("a3", "a0 a1 a2 a3"), ("a0", "a0")]
)
def test_the_cut_falls_at_the_smallest_tensor(small, first):
    parts, _ = collect_text(SKIP, sizes={small: 1})
    assert (len(parts), parts[0]) == (3, first)


def test_a_pattern_outweighs_bytes():
    parts, _ = collect_text(SKIP, sizes={"a1": 50, "a2": 1}, patterns=["a2 a3 a4"])
    assert parts[0] == "a0 a1"


def test_a_mask_is_expanded_where_it_is_read():
    parts, _ = collect_text("am ax:am a0 b0:a0 a1:b0 b1:a1 a2:b1,ax", sizes={"am": 1})
    assert "ax" in parts[-1].split()


def test_two_branches_are_each_cut_at_their_own_smallest():
    text = "a0 b0:a0 a1:a0 a2:a1 a3:a2 ax:a0 ay:ax az:ay a5:a3,az,b0"
    assert collect_text(text, sizes={"a2": 1, "ax": 1})[0][0] == "a0 a1 a2 ax"


def test_slack_never_adds_a_subgraph_or_a_byte():
    saved = 0
    for seed in range(200):
        predecessors, labels = random_dag(seed, 30, 2 + seed % 2)
        graph, draw = as_digraph(predecessors, labels), random.Random(seed)
        transfers = [(node, list(graph[node]), draw.randrange(1000)) for node in graph]
        plain, tuned = (collect(predecessors, labels, transfers=t).subgraphs for t in (None, transfers))
        assert_valid(graph, tuned)
        assert len(tuned) <= len(plain)
        assert bytes_moved(tuned, transfers) <= bytes_moved(plain, transfers)
        saved += bytes_moved(tuned, transfers) < bytes_moved(plain, transfers)
    assert saved > 100


def bytes_moved(subgraphs, transfers):
    return sum(
        nbytes
        for nodes in subgraphs
        for producer, readers, nbytes in transfers
        if producer not in nodes and set(readers) & set(nodes)
    )
