"""Seeded random models and labellings."""

import random

import numpy as np

from tests.oracle import floats, parse


def random_dag(seed, nodes=14):
    """A model on float[4,4] with two inputs, shared weights, constant chains and nodes in a shuffled
    order.
    """
    chance = random.Random(seed)
    values, lines, unread = ["x", "y"], ["k = Neg(w)"], set()
    for number in range(nodes):
        op = chance.choice(["Add", "Mul", "Sub", "MatMul", "Tanh", "Sigmoid", "Transpose", "Identity"])
        read = [chance.choice(values[-4:])]
        if op in ("Add", "Mul", "Sub", "MatMul"):
            read.append(chance.choice([*values, "w", "k"]))
        lines.append(f"n{number} = {op}({', '.join(read)})")
        values.append(f"n{number}")
        unread = unread - set(read) | {values[-1]}
    chance.shuffle(lines)
    outputs = ", ".join(f"float[4,4] {name}" for name in sorted(unread | {chance.choice(values[2:])}))
    model = parse(
        f"g (float[4,4] x, float[4,4] y) => ({outputs}) {{ {' '.join(lines)} }}", w=floats(4, 4) / 2
    )
    return model, {"x": floats(4, 4, seed=seed + 1) / 2, "y": floats(4, 4, seed=seed + 2) / 2}


def random_pins(plan, seed, stretch=1):
    """A device that accepts it for each placed node. The wish changes about every `stretch` nodes."""
    chance, pins, wish = random.Random(seed), {}, 0
    for name, placement in plan.placements.items():
        wish = chance.randrange(len(plan.devices)) if chance.random() < 1 / stretch else wish
        able = [at for at, verdict in enumerate(placement.verdicts) if verdict.accepted]
        pins[name] = plan.devices[wish if wish in able else able[0]].name
    return pins


def layers(count, width, rows=1, seed=0):
    """A chain of MatMul `m0`, Tanh `t0`, `m1` and so on, and an input for it."""
    lines = [f"m{k} = MatMul({f't{k - 1}' if k else 'x'}, w{k}) t{k} = Tanh(m{k})" for k in range(count)]
    weights = {f"w{k}": floats(width, width, seed=seed + k) / np.float32(width**0.5) for k in range(count)}
    shape = f"float[{rows},{width}]"
    model = parse(f"g ({shape} x) => ({shape} t{count - 1}) {{ {' '.join(lines)} }}", **weights)
    return model, {"x": floats(rows, width, seed=seed + count)}
