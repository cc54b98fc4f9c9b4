import itertools
import random
from dataclasses import replace

import numpy as np

from affinity.graph import ValueType
from affinity.memory import Budget, Footprint, fill
from affinity.units import units_of
from tests.affinity.sized_graphs import chain, fits, members, need, random_graph, sized_graph


def filled(graph, budgets, choices=None, groups=()):
    units = units_of(graph, groups)
    choices = choices or [range(len(budgets))] * len(units)
    labels = fill(Footprint(units), choices, [Budget(nbytes) for nbytes in budgets])
    if labels is None:
        return None
    by_node = {node: int(labels[unit]) for unit, nodes in enumerate(units.members) for node in nodes}
    return [by_node[node] for node in sorted(by_node)]


def test_need_equals_a_plain_count():
    chance = random.Random(1)
    for _ in range(200):
        graph = random_graph(chance, chance.randint(1, 12))
        labels = np.array([chance.randrange(2) for _ in graph.names])
        assert Footprint(units_of(graph)).need(labels == 0) == need(graph, members(labels, 0))


def test_a_placement_is_found_whenever_stretches_can_fit():
    chance = random.Random(2)
    found = refused = 0
    for _ in range(150):
        graph = random_graph(chance, 8)
        sizes = [int(need(graph, range(8)) * chance.uniform(0.25, 0.7)) for _ in range(3)]
        budgets = [Budget(size) for size in sizes]
        possible = any(
            fits(graph, [a] * i + [b] * (j - i) + [c] * (8 - j), budgets)
            for a, b, c in itertools.permutations(range(3))
            for i, j in itertools.combinations_with_replacement(range(9), 2)
        )
        labels = filled(graph, sizes)
        assert fits(graph, labels, budgets) if labels else not possible
        found, refused = found + bool(labels), refused + (not labels)
    assert found > 50 and refused > 5


def test_choices_are_kept():
    chance = random.Random(3)
    for _ in range(150):
        graph = random_graph(chance, 10)
        choices = [chance.sample(range(3), chance.randint(1, 3)) for _ in graph.names]
        sizes = [int(need(graph, range(10)) * chance.uniform(0.4, 1)) for _ in range(3)]
        budgets = [Budget(size) for size in sizes]
        labels = filled(graph, sizes, choices)
        if fits(graph, preferred := [devices[0] for devices in choices], budgets):
            assert labels == preferred
        elif labels:
            assert fits(graph, labels, budgets)
            assert all(label in devices for label, devices in zip(labels, choices, strict=True))


def test_devices_fill_in_priority_order():
    assert filled(chain([100] * 7), [320, 320, None]) == [0, 0, 0, 1, 1, 1, 2]


def test_the_cut_steps_back_to_a_small_value():
    graph = chain([1000] * 10, outputs=[100] * 5 + [4] + [100] * 4)
    assert filled(graph, [7300, None]) == [0] * 6 + [1] * 4


def test_a_small_cut_never_costs_another_device():
    graph = chain([1000] * 10, outputs=[100] * 5 + [4] + [100] * 4)
    assert filled(graph, [7300, 3300, None]) == [0] * 7 + [1] * 3


def test_a_node_too_large_for_a_device_does_not_keep_the_others_off_it():
    assert filled(chain([900, 100, 100]), [300, None]) == [1, 0, 0]


def test_room_is_kept_for_a_node_that_has_no_other_device():
    assert filled(chain([100] * 4), [220, None], [[0, 1], [0, 1], [0, 1], [0]]) == [0, 1, 1, 0]


def test_weights_are_packed_when_no_stretches_fit():
    graph = chain([600, 600, 300, 300])
    assert fits(graph, filled(graph, [950, 950]), [Budget(950)] * 2)


def test_a_shared_weight_counts_once_on_each_device():
    graph = sized_graph([([n - 1] if n else [], 4, {"tied": 500}) for n in range(4)])
    assert filled(graph, [510, None]) == [0] * 4


def test_a_group_moves_whole():
    assert filled(chain([100] * 4), [320, None], groups=[[2, 3]]) == [0, 0, 1, 1]


def test_a_half_device_stores_float32_weights_in_half_the_room():
    graph = chain([400])
    graph = replace(graph, types=[*graph.types[:2], ValueType("float32", (100,))])
    footprint = Footprint(units_of(graph))
    assert [footprint.need(np.ones(1, bool), half) for half in (False, True)] == [408, 208]
