"""Small OpenVINO models, and a second device to split them across."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from tests.oracle import floats
from tools.benchmark.cases import labelled, with_second_cpu

__all__ = ["labelled", "with_second_cpu"]

EXACT = {"INFERENCE_PRECISION_HINT": "f32"}
DEVICE = "HETERO:XCPU,CPU"


def named(node, *names):
    node.output(0).set_names(set(names))
    return node


def two_in_two_out(rows=2, seed=0):
    """`a` and `c` on XCPU, with `b` on CPU between them."""
    x, y = (named(ops.parameter([rows, 4], np.float32, name=name), name) for name in "xy")
    a = ops.matmul(x, floats(4, 4, seed=seed), False, False, name="a")
    b = named(ops.add(ops.sigmoid(a, name="s"), y, name="b"), "middle")
    c = named(ops.multiply(b, a, name="c"), "out", "alias")
    return labelled(ov.Model([c, b], [x, y], "pair"), ["s", "b"])


def variable(name, shape):
    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape(shape), ov.Type.f32, name
    return ov.op.util.Variable(info)


def accumulator():
    """ReadValue on XCPU, the update through CPU, and Assign on XCPU again."""
    x, total = named(ops.parameter([2], np.float32, name="x"), "x"), variable("total", [2])
    read = ops.read_value(ops.constant(np.float32([1, 2])), total)
    added = ops.add(
        ops.tanh(ops.multiply(read, np.float32(0.5), name="half"), name="update"), x, name="added"
    )
    model = ov.Model([ops.result(ops.multiply(added, read, name="out"))], [ops.assign(added, total)], [x])
    return labelled(model, ["update"])


def decoder(width=16, words=50):
    """One attention layer whose keys and values grow in two variables."""
    token = named(ops.parameter([1, -1], np.int64, name="token"), "token")
    hidden = ops.gather(floats(words, width), token, 0)
    sinks, caches = [], []
    for seed, name in enumerate(("key", "value"), 1):
        cache = variable(name, [1, -1, width])
        empty = ops.broadcast(
            np.float32(0), ops.concat([ops.gather(ops.shape_of(token), [0], 0), np.int64([0, width])], 0)
        )
        fresh = ops.matmul(hidden, floats(width, width, seed=seed), False, False)
        caches.append(ops.concat([ops.read_value(empty, cache), fresh], 1))
        sinks.append(ops.assign(caches[-1], cache))
    scores = ops.softmax(ops.multiply(ops.matmul(hidden, caches[0], False, True), np.float32(0.1)), -1)
    logits = ops.matmul(
        ops.matmul(scores, caches[1], False, False), floats(width, words, seed=3), False, False
    )
    return labelled(ov.Model([ops.result(logits)], sinks, [token]), ["Concat", "Softmax"])
