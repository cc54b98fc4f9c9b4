"""Placement with stated costs on small random graphs, against brute force."""

import itertools
import random
from collections.abc import Sequence
from functools import partial

from affinity.cheapest import cheapest_labels
from affinity.cost import HOST, CostModel, DeviceCosts, Value
from partitioner.planning.collect import collect


def _subgraphs(before: Sequence[Sequence[int]], labels: Sequence[int]) -> list[list[int]]:
    return collect(before, labels).subgraphs


def _price(model: CostModel, labels: Sequence[int]) -> float:
    """The cost as docs/performance.md defines it, written apart from the planner's own sums."""
    devices = model.devices
    total = sum(devices[label].node_seconds[node] for node, label in enumerate(labels))
    total += sum(devices[labels[nodes[0]]].launch_seconds for nodes in model.collect(labels))
    for producer, readers, nbytes in model.values:
        home = HOST if producer == HOST else labels[producer]
        for end in {HOST if reader == HOST else labels[reader] for reader in readers} - {home}:
            total += nbytes * sum(devices[side].byte_seconds for side in (home, end) if side != HOST)
    return total


def cost_gaps(devices: int, graphs: int) -> list[float]:
    """For each seeded graph, how far the chosen placement is above the optimum, as a share of that."""
    gaps, nodes = [], 9 if devices == 2 else 7
    for seed in range(graphs):
        chance = random.Random(seed)
        before = [
            sorted(chance.sample(range(node), min(node, chance.randint(1, 2)))) for node in range(nodes)
        ]
        readers = [
            [node for node in range(nodes) if writer in before[node]] or [HOST] for writer in range(nodes)
        ]
        values = [
            Value(HOST, [0], 1.0),
            *(Value(w, r, chance.lognormvariate(0, 1)) for w, r in enumerate(readers)),
        ]
        work = [chance.lognormvariate(0, 1.5) for _ in range(nodes)]
        costs = [
            DeviceCosts(
                [w * chance.uniform(0.05, 0.8) for w in work], chance.uniform(0, 0.5), chance.uniform(0, 2)
            )
            for _ in range(devices - 1)
        ] + [DeviceCosts(work, 0.0, 0.05)]
        choices = [
            [d for d in range(devices) if d == devices - 1 or chance.random() < 0.8] for _ in range(nodes)
        ]
        model = CostModel(costs, choices, values, partial(_subgraphs, before))
        chosen = cheapest_labels(model, [allowed[0] for allowed in choices])[0][1]
        gaps.append(
            _price(model, chosen) / min(_price(model, each) for each in itertools.product(*choices)) - 1
        )
    return gaps
