import itertools
import random
import statistics

import numpy as np
import pytest

from affinity.loads import Link
from affinity.memory import Budget, Footprint, fill
from affinity.pipeline import balance
from affinity.units import units_of
from tests.affinity.sized_graphs import chain, fits, need, random_graph, stage_times


def balanced(graph, seconds, links, budgets=None):
    units = units_of(graph)
    footprint, budgets = Footprint(units), budgets or [Budget()] * len(links)
    start = fill(footprint, [np.flatnonzero(np.isfinite(row)) for row in seconds], budgets)
    return (
        None if start is None else balance(units, footprint, np.array(seconds, float), links, budgets, start)
    )


@pytest.mark.parametrize(("devices", "nodes"), [(2, 9), (3, 7)])
def test_the_slowest_stage_is_near_the_best_of_all_labellings(devices, nodes):
    chance = random.Random(devices)
    ratios = []
    while len(ratios) < 30:
        graph = random_graph(chance, nodes)
        speeds = [chance.uniform(1, 3) for _ in range(devices)]
        seconds = [
            [work * speed * chance.uniform(0.7, 1.4) for speed in speeds]
            for work in (chance.expovariate(1) for _ in range(nodes))
        ]
        for row in seconds:
            if chance.random() < 0.25:
                row[chance.randrange(devices)] = np.inf
        links = [Link(chance.uniform(0, 0.1), chance.uniform(0, 0.03)) for _ in speeds]
        whole = need(graph, range(nodes))
        budgets = [Budget(chance.choice([None, int(whole * chance.uniform(0.5, 1))])) for _ in speeds]
        if (found := balanced(graph, seconds, links, budgets)) is None:
            continue
        everything = sorted(
            (max(stage_times(graph, seconds, links, labels)), labels)
            for labels in itertools.product(*(np.flatnonzero(np.isfinite(row)) for row in seconds))
        )
        best = next(time for time, labels in everything if fits(graph, labels, budgets))
        assert fits(graph, found.labels, budgets)
        assert found.stages == pytest.approx(stage_times(graph, seconds, links, found.labels))
        assert 0 < found.lower_bound <= best * (1 + 1e-9)
        ratios.append(max(found.stages) / best)
    assert statistics.mean(ratios) <= 1.05


def test_a_faster_device_gets_more_and_the_bound_is_tight():
    found = balanced(chain([1] * 400), [[1, 3]] * 400, [Link(0.1)] * 2)
    assert np.count_nonzero(np.diff(found.labels)) == 1
    assert max(found.stages) == pytest.approx(300, rel=0.01)
    assert found.lower_bound == pytest.approx(300, rel=0.01)


def test_the_cut_avoids_a_large_value():
    graph = chain([1] * 6, outputs=[1000, 1, 1000, 1000, 1000, 1])
    assert balanced(graph, [[1, 1]] * 6, [Link(0, 0.01)] * 2).labels.tolist() == [0, 0, 1, 1, 1, 1]


def test_one_device_does_it_all_when_a_hand_over_costs_more_than_it_saves():
    graph = chain([1] * 4, outputs=[1000, 1000, 1000, 1])
    assert balanced(graph, [[1, 1]] * 4, [Link(0, 0.01)] * 2).labels.tolist() == [0] * 4


def test_many_devices_each_get_one_stretch():
    found = balanced(chain([1] * 36), [[1] * 12] * 36, [Link(0.01)] * 12)
    assert found.labels.tolist() == [node // 3 for node in range(36)]
