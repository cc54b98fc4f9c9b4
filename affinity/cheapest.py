"""Finds the cheapest placement. Minimum cuts propose some, and subgraphs not worth a launch are moved."""

from .cost import CostModel, Labels, Ledger
from .expansion import expand

_TOLLS = (0.0, 0.25, 1.0)
"""The shares of a launch that each crossing value is charged, for subgraphs with many, some or few values."""

_ROUNDS = 8


def favouring(model: CostModel, labels: Labels, device: int) -> list[int]:
    """Return `labels` with every node on `device` that may go there."""
    return [
        device if device in choices else label for label, choices in zip(labels, model.choices, strict=True)
    ]


def cheapest_labels(model: CostModel, start: Labels) -> list[tuple[float, list[int]]]:
    """Return distinct placements with their costs, the cheapest first. The result is deterministic.

    `start` is any valid placement. The first result costs no more than it, or than favouring any one
    device. It is the optimum for two devices whose launches are free.
    """
    proposals = [list(start), *(favouring(model, start, device) for device in range(len(model.devices)))]
    base = min(proposals, key=model.seconds)
    proposals += [expand(model, base, toll) for toll in _TOLLS]
    found = {tuple(_move_subgraphs(model, labels)): None for labels in dict.fromkeys(map(tuple, proposals))}
    return sorted((model.seconds(labels), list(labels)) for labels in found)


def _move_subgraphs(model: CostModel, labels: Labels) -> list[int]:
    """Hand whole subgraphs to other devices for as long as that is cheaper."""
    ledger = Ledger(model, labels)
    for _ in range(_ROUNDS):
        before = list(ledger.labels)
        subgraphs = model.collect(before)
        for index, nodes in enumerate(subgraphs):
            prices = ledger.alternatives(subgraphs, index)
            best = min(prices, key=prices.__getitem__)
            if prices[best] < prices[before[nodes[0]]]:
                ledger.move(nodes, best)
        if ledger.labels == before:
            break
    return ledger.labels
