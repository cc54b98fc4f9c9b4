"""The rules for tensors of a high rank, alone and together on a device that takes ranks up to 4."""

import numpy as np
import pytest

import partitioner
from partitioner import Device
from partitioner.driver import read_model
from partitioner.verify.error_meter import ErrorMeter
from tests.oracle import B, check, floats, layout, parse
from tests.rule_checks import check_rule, rewritten

LOW = Device("A", "ORT:CPU", max_rank=4)


def model(body, *shapes, opset=21, outputs="y", **weights):
    inputs = ", ".join(
        f"float[{','.join(map(str, shape))}] {name}" for name, shape in zip("xz", shapes, strict=False)
    )
    inputs = inputs.replace("[]", "")  # That is how a scalar is written.
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **weights)


def check_either(rules, model, **arguments):
    """Exactly one of a mild and a thorough rule fits. Return which."""
    [rule] = [rule for rule in rules if rewritten(rule, model)]
    check_rule(rule, model, **arguments)
    return rule


def test_transposes():
    random, rules, used = np.random.default_rng(0), ("transpose_of_merged_axes", "transpose_in_steps"), set()
    for trial in range(30):
        shape = random.integers(1 + trial % 2, 4, random.integers(5, 8)).tolist()
        shape[0] = "n" if trial % 3 else shape[0]
        order = f"<perm={random.permutation(len(shape)).tolist()}>" if trial else ""
        used.add(check_either(rules, model(f"y = Transpose{order}(x)", shape)))
    assert used == set(rules)


@pytest.mark.parametrize("op", ["Sub", "Less", "MatMul"])
def test_broadcasts(op):
    random, rules = np.random.default_rng(1), ("broadcast_of_merged_axes", "broadcast_in_steps")
    matrices = ([2, 3], [3, 4]) if op == "MatMul" else ([], [])
    pairs = [([2, 1, 2, 1, 2], [1, 3, 1, 3, 1]), (["n", 2, 2, 1, 2], ["n", 2, 2, 3, 1]), ([1] * 5, [])]
    for _ in range(10):
        first, second = np.where(random.random((2, 6)) < 0.3, 1, random.integers(2, 4, 6)).tolist()
        pairs.append((first, second[random.integers(7) :]))
    models = [model(f"y = {op}(x, z)", a + matrices[0], b + matrices[1]) for a, b in pairs]
    # The ends of the range are left out of a MatMul, where they make the order of the sum matter.
    given = [
        {"x": floats(*_fixed(a + matrices[0])), "z": floats(*_fixed(b + matrices[1]), seed=1)}
        for a, b in pairs
    ]
    used = {
        check_either(rules, each, inputs=[plain] if op == "MatMul" else None)
        for each, plain in zip(models, given, strict=True)
    }
    assert used == set(rules)


def _fixed(shape):
    return [3 if size == "n" else size for size in shape]


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceMax", "ReduceSum"])
@pytest.mark.parametrize(
    ("opset", "axes"), [(11, [0, 2, 4]), (18, [1, -2]), (18, [-1, 3]), (11, []), (18, [])]
)
def test_reductions(op, opset, axes):
    stated, given = (f", axes={axes}", "") if opset < 13 else ("", ", a")
    body = f"y = {op}<keepdims={len(axes) % 2}{stated * bool(axes)}>(x{given})"
    each = model(body, ["n", 3, 2, 4, 2], opset=opset, a=np.int64(axes))
    check_either(
        ("reduction_of_merged_axes", "reduction_in_steps"), each, inputs=[{"x": floats(2, 3, 2, 4, 2)}]
    )


WEIGHTS = {
    "one": np.int64([1]),
    "two": np.int64(2),
    "picks": np.int64([[1, -1], [0, 2]]),
    "parts": np.int64([1, 3]),
    "starts": np.int64([-1, 1]),
    "ends": np.int64([-9, 9]),
    "axes": np.int64([2, -4]),
    "steps": np.int64([-2, 1]),
    "pads": np.int64([1, 0, 1, 2]),
    "counts": np.int64([1, 2, 1, 3, 2]),
    "wider": np.int64([2, 1, 1, 1, 3, 1]),
    "flat": np.int64([0, -1]),
    "scale": floats(2),
    "half": np.float32(0.5),
}


@pytest.mark.parametrize("batch", [2, "n"])
@pytest.mark.parametrize(
    ("rule", "body", "opset"),
    [
        ("reshape_with_neighbours", "y = Unsqueeze(x, one)", 21),
        ("reshape_with_neighbours", "y = Flatten<axis=2>(x)", 9),
        ("broadcast_of_merged_axes", "y = Clip(x, , half)", 21),
        ("broadcast_of_merged_axes", "y = LeakyRelu<alpha=0.3>(x)", 7),
        ("one_axis_in_rank_3", "y = Softmax<axis=2>(x)", 11),
        ("one_axis_in_rank_3", "y = Softmax<axis=2>(x)", 13),
        ("one_axis_in_rank_3", "y = ArgMax<axis=-3, keepdims=0>(x)", 21),
        ("one_axis_in_rank_3", "w, y = TopK<axis=1>(x, one)", 21),
        ("one_axis_in_rank_3", "y = Concat<axis=-2>(x, x)", 21),
        ("one_axis_in_rank_3", "w, y = Split<axis=2>(x, parts)", 21),
        ("one_axis_in_rank_3", "y = Gather<axis=1>(x, picks)", 21),
        ("one_axis_in_rank_3", "y = Gather<axis=2>(x, two)", 21),
        ("one_axis_in_rank_3", "y = CumSum<reverse=1>(x, two)", 21),
        ("normalization_of_rows", "y = LayerNormalization(x, scale, scale)", 21),
        ("slice_in_steps", "y = Slice(x, starts, ends, axes, steps)", 21),
        ("slice_in_steps", "y = Slice<starts=[1], ends=[3], axes=[2]>(x)", 9),
        ("pad_in_steps", "y = Pad(x, pads, half, axes)", 21),
        ("pad_in_steps", 'y = Pad<mode="reflect", pads=[0,1,0,0,1,0,2,1,0,0]>(x)', 9),
        ("repeat_in_steps", "y = Tile(x, counts)", 21),
        ("repeat_in_steps", "y = Expand(x, wider)", 21),
    ],
)
def test_one_node(rule, body, opset, batch):
    each = model(body, [batch, 3, 4, 1, 2], opset=opset, **WEIGHTS)
    check_rule(rule, each, [{"x": floats(2, 3, 4, 1, 2)}])
    if batch == 2:
        values = rewritten(rule, each)
        inner = read_model(values, {}, {}).graph
        working = [node for node in inner.placed if inner.ops[node] != "Reshape"]
        assert all(len(inner.types[v].shape) <= 4 for node in working for v in inner.writes[node])


def test_an_empty_tensor_is_left_alone():
    assert rewritten("transpose_of_merged_axes", model("y = Transpose(x)", [1, 0, 2, 3, 4])) is None


def windows(middle, batch=2):
    body = f"a = Relu(x) split = Reshape(a, six) {middle} joined = Reshape(moved, three) y = Relu(joined)"
    shapes = {"six": np.int64([-1, 2, 3, 2, 3, 4]), "three": np.int64([-1, 9, 4])}
    return model(body, [batch, 6, 6, 4], w=floats(2, 1, 2, 1, 4), **shapes)


MIDDLES = [
    "moved = Transpose<perm=[0,1,3,2,4,5]>(split)",
    "moved = Transpose<perm=[0,3,5,2,4,1]>(split)",
    "s = Add(split, w) t = Softmax<axis=2>(s) moved = Mul(t, split)",
]


@pytest.mark.parametrize(("middle", "batch"), [*((middle, 2) for middle in MIDDLES), (MIDDLES[0], "n")])
def test_a_high_rank_vanishes_between_neighbours(middle, batch):
    assert layout(check(windows(middle, batch), {"x": floats(2, 6, 6, 4)}, [LOW, B])) == ["A"]


def test_a_pinned_reshape_stays():
    plan = check(windows(MIDDLES[0]), {"x": floats(2, 6, 6, 4)}, [LOW, B], affinity={"split": "B"})
    assert plan.affinity["split"] == "B"


def test_a_high_rank_that_is_an_output_stays():
    each = model("a = Relu(x) y = Unsqueeze(a, one)", [2, 3, 4, 5], one=np.int64([1]))
    plan = check(each, {"x": floats(2, 3, 4, 5)}, [LOW, B])
    assert plan.affinity == {"a": "A", "y": "B"}


@pytest.mark.parametrize("middle", MIDDLES[:2])
def test_a_window_partition_runs_wholly_on_qnn(middle, qnn):
    assert layout(check(windows(middle), {"x": floats(2, 6, 6, 4)}, [qnn, B], 2e-3)) == [qnn]


def test_verify_blames_no_rule_for_a_value_that_has_vanished():
    plan = partitioner.partition(windows(MIDDLES[0]), [LOW, B])
    meter = ErrorMeter(plan.problem, plan._driver.context().build, [{"x": floats(2, 6, 6, 4)}], 1e-5)
    assert meter.wrong_rules(plan, meter.samples[0], -1) == []
