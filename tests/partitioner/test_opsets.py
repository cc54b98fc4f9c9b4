"""A model moves to another opset if a device wants that, and only where every node keeps its meaning."""

import numpy as np
import pytest

import partitioner
from partitioner.core.model import WHOLE_MODEL, Rewrite
from partitioner.driver import read_model
from runtime import Refusal
from runtime.onnx_model import opsets
from tests.oracle import B, cache_of, check, floats, layout, parse
from tests.rule_checks import assert_same, runner, trial_inputs

WEIGHTS = {
    "one": np.int64([1]),
    "parts": np.int64([1, 3]),
    "flat": np.int64([-1]),
    "pads": np.int64([0, 0, 1, 0, 0, 0, 0, 2]),
    "w": floats(2, 2, 3, 3),
    "c": np.abs(floats(2)),
    "scales": np.float32([1, 1, 2, 1.5]),
}
X = {"x": floats(1, 2, 4, 4)}
BRANCHES = """s = ReduceSum<keepdims=0>(x) z = Neg(s) t = Less(z, s) y = If(t) <
    then_branch = a () => (float[1,1,4,4] p) { p = %s },
    else_branch = b () => (float[1,1,4,4] q) { n = Neg(x) q = %s }>"""


def model(body, opset):
    return parse(f"g (float[1,2,4,4] x) => (y) {{ {body} }}", opset, **WEIGHTS)


def moved(given, opset):
    return read_model(given, {}, {}).apply([Rewrite(WHOLE_MODEL, opset=opset)])


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("y = Clip<max=0.5>(x)", 7, 13),
        ("y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)", 9, 11),
        ("y = Slice<starts=[1], ends=[3], axes=[2]>(x)", 9, 13),
        ("v, y = TopK<k=2>(x)", 9, 13),
        ("y = BatchNormalization<spatial=1>(x, c, c, c, c)", 7, 15),
        ("u = Unsqueeze<axes=[0]>(x) y = Squeeze<axes=[1]>(u)", 9, 13),
        ("y = Dropout<ratio=0.25>(x)", 10, 13),
        ("y = Softmax<axis=3>(x)", 11, 13),
        ("v, y = Split<axis=2, split=[1,3]>(x)", 11, 18),
        ("v, y = Split<axis=2>(x)", 13, 18),
        ("v, y = Split<axis=2, num_outputs=2>(x)", 21, 13),
        ("v, y = Split<axis=2>(x, parts)", 21, 11),
        ("y = ReduceMax<noop_with_empty_axes=0>(x, one)", 21, 13),
        ("y = Reshape<allowzero=1>(x, flat)", 25, 13),
        ("y = Softmax(x)", 21, 11),
        ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", 22, 21),
        ("y = Cast<to=10, saturate=1>(x)", 25, 13),
        (BRANCHES % ("ReduceMax(x, one)", "ReduceMin(n, one)"), 21, 13),
        (BRANCHES % ("ReduceSum<axes=[1]>(x)", "ReduceSum<axes=[1]>(n)"), 11, 13),
    ],
)
def test_a_node_keeps_its_meaning(body, old, new):
    given = model(body, old)
    after = moved(given, new)
    assert after.opset == new and after.graph.names == read_model(given, {}, {}).graph.names
    run, oracle = runner(after.proto), runner(given)
    for inputs in trial_inputs(given):
        assert_same(run(inputs)[0], oracle(inputs)[0], 1e-6)


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("y = Hardmax(x)", 11, 13),
        ("y = Softmax<axis=1>(x)", 13, 11),
        ("y = Resize(x, scales)", 10, 11),
        ('y = Pad<mode="wrap">(x, pads)', 21, 18),
        ("y = Resize<antialias=1>(x, , scales)", 21, 17),
        ("v, w2, y = Split<axis=2, num_outputs=3>(x)", 21, 17),
        ("y = GroupNormalization<num_groups=2>(x, c, c)", 21, 18),
        ("y = Gelu(x)", 21, 19),
        ("i = Cast<to=3>(x) y = Add(i, i)", 21, 13),
        (BRANCHES % ("ReduceMax(x, one)", "ReduceMin<noop_with_empty_axes=1>(n, one)"), 21, 13),
    ],
)
def test_a_node_that_would_change_is_an_obstacle(body, old, new):
    assert moved(model(body, old), new).opset == old


@pytest.fixture
def picky(fake):
    """Makes a device that refuses some ops outside a range of opsets, and lists what it was asked."""

    def make(ops, taken, never=(), **more):
        def judge(submodel):
            opset, found = opsets(submodel.model)[""], {node.op_type for node in submodel.model.graph.node}
            make.asked.append(opset)
            if found & set(never) or (found & set(ops) and opset not in taken):
                raise Refusal("it has no kernel for this version")

        return fake("A", on_query=judge, on_compile=judge, **more)

    make.asked = []
    return make


OLD = "a = Conv<pads=[1,1,1,1]>(x, w) b = Clip<min=0.0>(a) s = ReduceSum<axes=[1]>(b) y = Tanh(s)"


@pytest.mark.parametrize("capabilities", [{}, {"ask_by_compiling": True}])
def test_an_opset_that_is_too_old_is_raised_as_far_as_needed(picky, capabilities):
    plan = check(model(OLD, 9), X, [picky(["Conv"], range(11, 30), capabilities=capabilities), B])
    assert layout(plan) == ["A"] and list(plan.affinity) == ["a", "b", "s", "y"]
    assert "moved from opset 9 to 11" in plan.notes[0] and "(Conv)" in plan.notes[0] and "exact" in str(plan)


def test_the_change_survives_the_cache_saving_and_verifying(picky, tmp_path):
    given = model(OLD.replace("Tanh", "Softsign"), 9)
    devices = [picky(["Conv", "Clip"], range(11, 30), never=["Softsign"]), B]
    first, second = (check(given, X, devices, cache_dir=tmp_path / "cache") for _ in range(2))
    assert cache_of(second).hit and layout(second) == ["A"] and second.notes == first.notes != ()
    assert second.verify(X).culprit is None
    second.save(tmp_path / "plan")
    loaded = partitioner.load(tmp_path / "plan")
    assert loaded.notes == first.notes
    np.testing.assert_array_equal(loaded.compile()(X)[0], first.compile()(X)[0])


def test_verify_measures_against_the_models_own_opset(picky, monkeypatch):
    def wrong(draft, crossed, raising):  # It forgets that Softmax has another default axis since opset 13.
        return None

    monkeypatch.setattr("partitioner.model.onnx.opsets.convert._adapt", wrong)
    plan = partitioner.partition(model("y = Softmax(x)", 11), [picky(["Softmax"], [13]), B])
    assert plan.notes and not plan.verify(X).ok


def test_nothing_changes_without_rewriting_or_without_a_gain(picky):
    device = picky(["Conv"], range(11, 30))
    assert not check(model(OLD, 9), X, [device, B], rewrite=False).notes and set(picky.asked) == {9}
    # The Conv would become a subgraph of its own, between two nodes that the device never takes.
    device = picky(["Conv"], range(11, 30), never=["Mul"])
    plan = check(model("a = Mul(x, x) b = Conv(a, w) y = Mul(b, b)", 9), X, [device, B])
    assert layout(plan) == ["B"] and not plan.notes


@pytest.mark.parametrize(("op", "others"), [("Det", []), ("Identity", [13])])
def test_a_usual_model_costs_at_most_one_question_about_its_refused_nodes(picky, op, others):
    check(model(f"a = Relu(x) y = {op}(a)", 17), X, [picky([], [], never=[op]), B])
    assert [opset for opset in picky.asked if opset != 17] == others


NEW = "a = MaxPool<kernel_shape=[2,2]>(x) r = RMSNormalization(a, k) s = Sin(r) y = GlobalAveragePool(s)"


def new_model():
    return parse(f"g (float[1,2,4,4] x) => (y) {{ {NEW} }}", 23, k=floats(3))


def test_an_op_that_the_opset_lacks_is_replaced_first_unless_it_is_pinned(picky):
    devices = [picky(["MaxPool", "Sin", "GlobalAveragePool"], range(22)), B]
    plan = check(new_model(), X, devices)
    assert layout(plan) == ["A"] and plan.outcomes["r"].kind == "rewritten" and plan.verify(X).culprit is None
    pinned = check(new_model(), X, devices, affinity={"r": "B"})
    assert pinned.affinity["r"] == "B" and not pinned.notes


def test_a_new_opset_runs_wholly_on_webgpu(webgpu):
    body = "a = MaxPool<kernel_shape=[2,2]>(x) t = Transpose(a) s = Sin(t) y = Flatten(s)"
    for given in (model(body, 25), new_model()):
        plan = check(given, X, [webgpu, B], 1e-4)
        assert layout(plan) == [webgpu] and "to 21" in plan.notes[0]


def test_the_opset_changes_for_a_pin_to_a_later_device(picky):
    plan = check(model(OLD, 9), X, [B, picky(["Conv"], range(11, 30))], affinity={"a": "A"})
    assert plan.affinity["a"] == "A" and "to 11" in plan.notes[0]


def test_a_rule_that_needs_a_cast_gives_up_in_an_opset_whose_cast_takes_text():
    model, device = (
        parse("g (bool[3] x) => (bool[3] y) { y = Not(x) }", 1),
        partitioner.Device("A", "ORT:CPU", exclude_ops=["Not"]),
    )
    assert layout(check(model, {"x": np.array([True, False, True])}, [device, "ORT:CPU"])) == ["ORT:CPU"]
