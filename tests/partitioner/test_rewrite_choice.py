"""Which rewrites a plan keeps: accuracy, gain, pins, chains and the user's own rules."""

from pathlib import Path

import numpy as np
import pytest

import partitioner
from partitioner import Device, OptionError, PartitionerWarning, Rule
from partitioner.backend import Refusal
from partitioner.model.onnx.rules.library import all_rules
from tests.oracle import B, cache_of, check, floats, layout, parse

X = {"x": floats(4, 8)}


def between(node, **weights):
    return parse(f"g (float[4,8] x) => (float[4,8] y) {{ a = Neg(x) b = {node} y = Neg(b) }}", **weights)


def without(*ops, **more):
    return Device("N", "ORT:CPU", exclude_ops=ops, **more)


def rewritten(plan):
    return {name for name, outcome in plan.outcomes.items() if outcome.kind == "rewritten"}


def test_an_exact_rule_applies_by_default_and_not_with_rewrite_off():
    model, devices = between("Softsign(a)"), [without("Softsign"), B]
    assert layout(check(model, X, devices)) == ["N"]
    assert layout(check(model, X, devices, rewrite=False)) == ["N", "B", "N"]


def test_an_approximation_needs_a_device_that_rounds_more_or_a_tolerance(fake):
    model = between("Erf(a)")
    plan = check(model, X, [without("Erf"), B], 1e-6)
    assert layout(plan) == ["N", "B", "N"] and "tolerance=" in plan.explain("b")
    assert layout(check(model, X, [without("Erf", precision="fp16"), B], 1e-2)) == ["N"]
    in_half = fake("F", capabilities={"float32_as": "float16"}, exclude_ops=["Erf"])
    assert layout(check(model, X, [in_half, B], 1e-4)) == ["F"]
    assert layout(check(model, X, [without("Erf"), B], 1e-3, tolerance=1e-3, samples=[X])) == ["N"]
    assert not rewritten(check(model, X, [without("Erf"), B], 1e-6, tolerance=1e-6, samples=[X]))


def test_an_approximation_is_not_reached_through_an_exact_rule():
    assert layout(check(between("Gelu(a)"), X, [without("Gelu", "Erf"), B], 1e-6)) == ["N", "B", "N"]


def test_rules_chain(qnn):
    plan = check(between("Gelu(a)"), X, [qnn, B], 1e-3, strict=True)
    assert layout(plan) == [qnn] and {"Erf", "Gelu"} <= {plan.outcomes[name].op for name in rewritten(plan)}


def test_a_pinned_node_is_never_rewritten_away_from_its_device():
    model, devices = between("Softsign(a)"), [without("Softsign"), B]
    assert check(model, X, devices, affinity={"b": "B"}).subgraphs[1].nodes == ("b",)
    plan = check(model, X, devices[::-1], affinity={"b": "N"})
    assert layout(plan) == ["B", "N", "B"] and rewritten(plan) == {"b"}


@pytest.mark.parametrize("pin", ["op:Softsign", "c/s", "c"])
def test_a_pin_in_a_function_holds_through_a_chain_of_rules(pin):
    model = parse("""g (float[4,8] x) => (float[4,8] y) { c = local.f(x) y = Neg(c) }
        <domain: "local", opset_import: ["": 21]> f (p) => (q) { [s] q = Softsign(p) }""")
    plan = check(model, X, [B, without("Softsign", "Abs")], affinity={pin: "N"})
    assert layout(plan) == ["N", "B"] and len(rewritten(plan)) == 2


def test_a_pin_on_an_op_neither_splits_a_rewrite_nor_beats_the_pin_on_its_node():
    model = parse("g (float[4,8] x) => (float[4,8] y) { a = Neg(x) b = Softsign(a) y = Div(b, x) }")
    devices = [without("Softsign"), B]
    plan = check(model, X, devices, affinity={"op:Div": "B"})
    assert not rewritten(plan) and "the pin 'op:Div' would take" in plan.explain("b")
    plan = check(model, X, devices, affinity={"op:Div": "B", "op:Softsign": "N"})
    assert layout(plan) == ["N", "B"] and plan.subgraphs[1].nodes == ("y",)


def test_the_affinity_of_a_plan_with_rewrites_can_be_given_as_pins(tmp_path):
    model, devices = between("Softsign(a)"), [without("Softsign", "Abs"), B]
    plan = check(model, X, devices)
    for _ in range(2):
        assert check(model, X, devices[::-1], affinity=plan.affinity, cache_dir=tmp_path).steps == plan.steps
    moved = check(model, X, devices, affinity={plan.subgraphs[0].nodes[1]: "B"})
    assert moved.subgraphs[1].nodes == ("b",) and "Pins on parts of 'b'" in str(moved)


def test_only_the_reshapes_at_the_ends_of_a_high_rank_stay_behind():
    lines = " ".join(f"v{k + 1} = MatMul(v{k}, w)" for k in range(20))
    model = parse(f"g (float[2,2,2,4,8] v0) => (float[2,2,2,4,8] v20) {{ {lines} }}", w=floats(8, 8) / 3)
    plan = check(model, {"v0": floats(2, 2, 2, 4, 8)}, [without(max_rank=4), B])
    assert [len(subgraph.nodes) for subgraph in plan.subgraphs] == [1, 20, 1]


def test_a_rewrite_that_only_adds_subgraphs_is_dropped():
    model = parse("""g (float[4,8] x) => (float[4,8] y) { a = Softsign(x) b = Neg(a)
        c = Sin(b) d = Softsign(c) e = Sin(d) y = Neg(e) }""")
    plan = check(model, X, [without("Softsign", "Sin", "Cos"), B])
    assert rewritten(plan) == {"a"} and layout(plan) == ["N", "B", "N"]
    assert "more subgraphs" in plan.explain("d")


def test_between_two_runtimes_on_the_cpu_a_rewrite_must_save_a_subgraph():
    cut = parse("g (float[4,8] x) => (y) { a = Neg(x) b = Pad(a, pads) y = Neg(b) }", pads=[0, -1, 0, 2])
    assert layout(check(cut, X, "CPU")) == ["OV:CPU"]
    alone = parse("g (float[4,8] x) => (y) { y = Pad(x, pads) }", pads=[0, -1, 0, 2])
    assert layout(check(alone, X, "CPU")) == ["ORT:CPU"]


def test_a_node_that_fails_to_compile_is_rewritten_with_a_warning(fake):
    def on_compile(submodel):
        if any(node.op_type == "Softsign" for node in submodel.model.graph.node):
            raise Refusal("no code for it")

    with pytest.warns(PartitionerWarning, match="no code for it. It is rewritten by the rule"):
        assert layout(check(between("Softsign(a)"), X, [fake("F", on_compile), B])) == ["F"]
    with pytest.warns(PartitionerWarning, match="moves to the next device"):
        assert len(check(between("Softsign(a)"), X, [fake("F", on_compile), B], rewrite=False).subgraphs) == 3


SINE = "(x) => (y) { k = Constant<value_float = 1.5707964>() s = Sub(x, k) y = Cos(s) }"


def test_the_users_rule_comes_first_and_its_condition_is_part_of_the_caches_key(tmp_path):
    model, devices = between("Sin(a)"), [without("Sin"), B]
    for fits, hit in ((True, False), (False, False), (True, True)):
        rule = Rule("shifted", "Sin", SINE, when=lambda node, fits=fits: fits)
        plan = check(model, X, devices, rules=[rule], cache_dir=tmp_path)
        assert ("'shifted'" in plan.explain("b"), cache_of(plan).hit) == (fits, hit)


def test_the_bound_of_the_users_rule_counts():
    model, devices = between("Sin(a)"), [without("Sin", "Cos"), B]
    small, rules = (
        {"x": X["x"] / 100},
        [Rule("small-angle", "Sin", "(x) => (y) { y = Identity(x) }", bound=1e-3)],
    )
    assert not rewritten(check(model, small, devices, rules=rules))
    plan = check(model, small, devices, 1e-2, rules=rules, tolerance=1e-2, samples=[small])
    assert rewritten(plan) == {"b"} and "0.001" in plan.explain("b")
    assert not rewritten(check(model, X, devices, rules=rules, tolerance=1e-2, samples=[X]))


def test_rules_that_undo_each_other_end():
    cosine = SINE.replace("Sub", "Add").replace("Cos", "Sin")
    rules = [Rule("sine", "Sin", SINE), Rule("cosine", "Cos", cosine)]
    assert layout(check(between("Sin(a)"), X, [without("Sin", "Cos"), B], rules=rules)) == ["N", "B", "N"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"rewrite": [Rule("r", "Sin", SINE)]}, "go into rules="),
        ({"rules": "Sin"}, "list of partitioner.Rule"),
        ({"rules": [Rule("r", "Sin", SINE, bound=np.nan)]}, "has the bound nan"),
        ({"rules": [Rule("r", "Sin", SINE)], "rewrite": False}, "Drop one of the two"),
    ],
)
def test_bad_arguments(given, words):
    with pytest.raises(OptionError, match=words):
        partitioner.partition(between("Sin(a)"), [B], **given)


def test_a_saved_plan_keeps_its_rewrites(tmp_path):
    plan = partitioner.partition(between("Softsign(a)"), [without("Softsign"), B])
    plan.save(tmp_path)
    loaded = partitioner.load(tmp_path)
    assert layout(loaded) == ["N"] and loaded.explain("b") == plan.explain("b")
    np.testing.assert_allclose(loaded.compile()(X)[0], X["x"] / (1 + abs(X["x"])), atol=1e-6)


def test_every_built_in_rule_has_a_test():
    here = Path(__file__).parent
    tests = "".join(path.read_text() for path in (here / "rules").glob("*.py"))
    assert [name for name in all_rules() if f'"{name}"' not in tests] == []


@pytest.mark.parametrize("op", ["Relu", "LeakyRelu", "Elu", "Sigmoid"])
def test_a_rule_does_not_broadcast_in_an_opset_that_cannot(op):
    check(parse(f"g (float[4,8] x) => (float[4,8] y) {{ y = {op}(x) }}", opset=7), X, [without(op), B])


def test_a_sum_that_is_written_as_a_matmul_is_not_worth_a_cut():
    model = parse("g (float[4,8] x) => (float[1,1] y) { a = Sin(x) b = ReduceSum(a) y = Sin(b) }")
    assert layout(check(model, X, [Device("N", "ORT:CPU", only_ops=["MatMul", "Reshape"]), B])) == ["B"]


def test_the_cache_does_not_keep_a_rule_whose_condition_on_a_part_has_changed(tmp_path):
    for fits in (True, False):
        rule = Rule("r", "Abs", "(x) => (y) { s = Mul(x, x) y = Sqrt(s) }", when=lambda node, fits=fits: fits)
        plan = check(
            between("Softsign(a)"), X, [without("Softsign", "Abs"), B], rules=[rule], cache_dir=tmp_path
        )
        assert ("Sqrt" in plan.graph.ops) == fits
