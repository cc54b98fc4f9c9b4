"""Seeded random models with nested If, Loop and Scan, and inputs that take every path through them."""

import itertools
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ROWS, WIDTH = 16, 64
CONDITIONS = ("c0", "c1", "c2")


def _floats(name, shape=(ROWS, WIDTH)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _scalar(name, element=TensorProto.BOOL):
    return helper.make_tensor_value_info(name, element, [])


class _Scope:
    """A graph in the making. Names follow the depth alone, so sibling bodies share them."""

    def __init__(self, chance, depth, visible, loops):
        self.chance, self.depth, self.visible, self.loops = chance, depth, list(visible), loops
        self.nodes, self.weights = [], []
        self.names = (f"v{depth}_{number}" for number in itertools.count())

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), next(self.names))
        if self.chance.random() < 0.5:
            return self.add("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def weight(self, *shape):
        numbers = np.random.default_rng(self.chance.getrandbits(32)).normal(size=shape) / 8
        return self.constant(numbers.astype(np.float32))

    def pick(self):
        return self.chance.choice(self.visible[-3:] if self.chance.random() < 0.7 else self.visible)

    def inner(self, *formal):
        return _Scope(self.chance, self.depth + 1, [*self.visible, *formal], self.loops)

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, f"depth{self.depth}", inputs, outputs, self.weights)

    def fill(self, steps):
        kinds = [self.plain] * 2
        if self.depth < 3:
            kinds += [self.choice, self.choice, *([self.loop, self.scan] if self.loops else [])]
        for _ in range(steps):
            self.visible += self.chance.choice(kinds)()

    def result(self):
        if self.chance.random() < 0.15:
            return self.weight(ROWS, WIDTH)
        return self.add(self.chance.choice(["Identity", "Tanh"]), self.pick())

    def plain(self):
        op = self.chance.choice(["MatMul", "MatMul", "Add", "Mul", "Neg", "Softsign"])
        if op == "MatMul":
            matrix = "shared" if self.chance.random() < 0.5 else self.weight(WIDTH, WIDTH)
            return [self.add("Tanh", self.add(op, self.pick(), matrix))]
        return [self.add(op, *(self.pick() for _ in range(2 if op in ("Add", "Mul") else 1)))]

    def condition(self):
        kind = self.chance.random()
        if kind < 0.15:
            return self.constant(self.chance.random() < 0.5)
        if kind < 0.3:
            return self.add("Less", "n", self.constant(np.int64(2)))
        if kind < 0.45:
            return self.add("Xor", *self.chance.sample(CONDITIONS, 2))
        return self.chance.choice(CONDITIONS)

    def choice(self):
        count = self.chance.randint(1, 2)
        branches = {}
        for label in ("then_branch", "else_branch"):
            branch = self.inner()
            branch.fill(self.chance.randint(0, 2))
            branches[label] = branch.graph([], [_floats(branch.result()) for _ in range(count)])
        outputs = self.add("If", self.condition(), outputs=count, **branches)
        return outputs if count > 1 else [outputs]

    def loop(self):
        trip, going, carried = (f"{name}{self.depth}" for name in ("trip", "going", "carried"))
        body = self.inner(carried)
        body.visible.append(body.add("Add", carried, body.add("Cast", trip, to=TensorProto.FLOAT)))
        body.fill(self.chance.randint(1, 2))
        kind = self.chance.random()
        if kind < 0.5:
            onward = body.add("Identity", going)
        elif kind < 0.75:
            onward = body.add("Less", trip, body.constant(np.int64(1)))
        else:
            onward = body.add("Not", self.chance.choice(CONDITIONS))
        graph = body.graph(
            [_scalar(trip, TensorProto.INT64), _scalar(going), _floats(carried)],
            [_scalar(onward), _floats(body.add("Tanh", body.pick())), _floats(body.result())],
        )
        trips = "n" if self.chance.random() < 0.5 else self.constant(np.int64(self.chance.randint(0, 3)))
        start = self.condition() if self.chance.random() < 0.3 else self.constant(True)
        first = self.weight(ROWS, WIDTH) if self.chance.random() < 0.2 else self.pick()
        last, rows = self.add("Loop", trips, start, first, outputs=2, body=graph)
        padded = self.add("Concat", rows, self.weight(1, ROWS, WIDTH), axis=0)
        return [last, self.add("ReduceMean", padded, axes=[0], keepdims=0)]

    def scan(self):
        state, row = f"state{self.depth}", f"row{self.depth}"
        body = self.inner(state, row)
        body.fill(1)
        graph = body.graph(
            [_floats(state), _floats(row)],
            [_floats(body.add("Tanh", body.add("Add", row, body.pick()))), _floats(body.result())],
        )
        read, written = self.chance.randrange(3), self.chance.randrange(3)
        axes = self.constant(np.array([read]))
        pair = self.add("Concat", *(self.add("Unsqueeze", self.pick(), axes) for _ in range(2)), axis=read)
        last, rows = self.add(
            "Scan",
            self.pick(),
            pair,
            outputs=2,
            body=graph,
            num_scan_inputs=1,
            scan_input_axes=[read],
            scan_input_directions=[self.chance.randrange(2)],
            scan_output_axes=[self.chance.choice([written, written - 3])],
            scan_output_directions=[self.chance.randrange(2)],
        )
        return [last, self.add("Gather", rows, self.constant(np.int64(0)), axis=written)]


def random_control_model(seed, loops=True):
    """Bodies nest up to three deep, capture values and weights, reuse names, and may be only a constant."""
    top = _Scope(random.Random(seed), 0, ["x"], loops)
    shared = np.random.default_rng(seed).normal(size=(WIDTH, WIDTH)) / 8
    top.weights.append(numpy_helper.from_array(shared.astype(np.float32), "shared"))
    top.visible += top.choice()
    top.fill(2)
    inputs = [_floats("x"), _scalar("n", TensorProto.INT64), *map(_scalar, CONDITIONS)]
    graph = top.graph(inputs, [_floats(name) for name in top.visible[1:]])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def every_path():
    """Inputs for each value of the conditions, with no trip, one trip and several."""
    x = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    for trips, *flags in itertools.product((0, 1, 3), *[(False, True)] * len(CONDITIONS)):
        yield {"x": x, "n": np.array(trips), **dict(zip(CONDITIONS, map(np.array, flags), strict=True))}
