"""A backend's rewrite rules, and the loop back that undoes a rewrite."""

import numpy as np
import pytest

import partitioner
from partitioner import Device, DeviceError, PartitionerWarning
from partitioner.backend import Refusal, Rule
from partitioner.model.onnx.model import OnnxModel
from tests.faults import off_by
from tests.oracle import B, cache_of, check, floats, layout, parse

X = {"x": floats(4)}
MODEL = parse("g (float[4] x) => (float[4] y) { a = Relu(x) s = Softsign(a) y = Neg(s) }")
TEXT = "(x) => (y) { one = Constant<value_float = 1.0>() a = Abs(x) d = Add(a, one) y = Div(x, d) }"
SOFTSIGN = Rule("from-abs", "Softsign", TEXT)


@pytest.fixture(autouse=True)
def no_built_in_rules(monkeypatch):
    """The library would step in wherever a backend's rule is not used, and hide that."""
    monkeypatch.setattr(OnnxModel, "offers", lambda model, node: iter(()))


def failing_on(op):
    def on_compile(submodel):
        if any(node.op_type == op for node in submodel.model.graph.node):
            raise Refusal(f"no code for {op}")

    return on_compile


@pytest.fixture
def npu(fake):
    def make(*rules, lacks=(), **more):
        return fake("F", capabilities={"rules": rules}, exclude_ops=["Softsign", "Elu", *lacks], **more)

    return make


def test_a_rule_keeps_the_model_in_one_subgraph(npu):
    assert layout(check(MODEL, X, [npu(), B])) == ["F", "B", "F"]
    plan = check(MODEL, X, [npu(SOFTSIGN), B])
    assert layout(plan) == ["F"] and plan.affinity["s"] == "F"
    assert "was rewritten: the rule 'from-abs' of F" in plan.explain("s")
    assert layout(check(MODEL, X, [npu(SOFTSIGN)])) == ["F"]


def test_a_rule_is_not_used_where_an_earlier_device_or_a_pin_has_the_node(npu):
    assert "s" in check(MODEL, X, [B, npu(SOFTSIGN)]).placements
    assert check(MODEL, X, [npu(SOFTSIGN), B], affinity={"s": "B"}).subgraphs[1].nodes == ("s",)
    assert layout(check(MODEL, X, [B, npu(SOFTSIGN)], affinity={"op:Softsign": "F"})) == ["B", "F", "B"]


@pytest.mark.parametrize("attribute", ["", "<alpha = 0.25>"])
def test_a_replacement_reads_the_nodes_attributes(npu, attribute):
    text = """<alpha: float = 1.0> (x) => (y) { k = Constant<value_float: float = @alpha>()
        zero = Constant<value_float = 0.0>() one = Constant<value_float = 1.0>()
        low = Min(x, zero) e = Exp(low) m = Sub(e, one) n = Mul(m, k) r = Relu(x) y = Add(r, n) }"""
    model = parse(f"g (float[4] x) => (float[4] y) {{ y = Elu{attribute}(x) }}")
    assert layout(check(model, X, [npu(Rule("elu", "Elu", text)), B])) == ["F"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(x) => (y) { y = Tanh(x) }", "no device that comes earlier takes 's/Tanh'"),
        (
            "(x) => (y) { y = Cast<to = 7>(x) }",
            "the replacement gives int64[4], and the node gives float32[4]",
        ),
        ("(x) => (y) { y = ReduceSum(x) }", "the replacement gives float32[1]"),
        ("(x) => (y) { y = Nonsense(x) }", "not valid in this model"),
        ("(x) => (y) { y = Neg(z) }", "not valid in this model"),
        ("(x) => (y) { z = Neg(x) }", "does not write all of its outputs"),
        ("(x, w) => (y) { y = Add(x, w) }", "the replacement gives unknown"),
        ("() => (y) { y = Constant<value_float = 1.0>() }", "more inputs or outputs"),
    ],
)
def test_a_replacement_that_does_not_help_is_dropped_and_the_next_is_tried(npu, text, reason):
    useless = Rule("useless", "Softsign", text)
    plan = check(MODEL, X, [npu(useless, lacks=["Tanh"]), B])
    assert plan.subgraphs[1].nodes == ("s",) and reason in plan.explain("s")
    assert layout(check(MODEL, X, [npu(useless, SOFTSIGN, lacks=["Tanh"]), B])) == ["F"]


def test_a_rule_is_for_one_domain_and_its_condition(npu):
    rules = (
        Rule("other", "Softsign", TEXT, domain="acme"),
        Rule("never", "Softsign", TEXT, when=lambda node: False),
    )
    assert layout(check(MODEL, X, [npu(*rules), B])) == ["F", "B", "F"]


def test_a_replacement_that_is_no_onnx_text_names_its_rule(npu):
    with pytest.raises(DeviceError, match="the rule 'typo' of F is not ONNX text"):
        partitioner.partition(MODEL, [npu(Rule("typo", "Softsign", "y = x / (1 + |x|)")), B])


def test_verify_and_tolerance_catch_a_wrong_rule(npu):
    devices = [npu(Rule("wrong", "Softsign", "(x) => (y) { y = Tanh(x) }")), B]
    report = partitioner.partition(MODEL, devices).verify(X)
    assert (report.ok, report.culprit, report.fault.pin) == (False, "s", "s=B")
    assert "rewritten by the rule 'wrong' of F" in str(report)
    plan = check(MODEL, X, devices, tolerance=1e-4, samples=[X])
    assert plan.subgraphs[1].nodes == ("s",) and "It is not rewritten by the rule 'wrong'" in plan.explain(
        "s"
    )


def test_a_rewrite_whose_node_fails_to_compile_is_undone_and_stays_so_in_the_cache(npu, tmp_path, recwarn):
    devices = [npu(SOFTSIGN, on_compile=failing_on("Div")), B]
    with pytest.warns(PartitionerWarning, match="no code for Div. The rewrite of 's' is undone"):
        plan = check(MODEL, X, devices, cache_dir=tmp_path)
    assert [subgraph.nodes for subgraph in plan.subgraphs] == [("a",), ("s",), ("y",)]
    again = check(MODEL, X, devices, cache_dir=tmp_path)
    assert again == plan and cache_of(again).hit and not recwarn


def test_a_rewrite_that_no_device_can_do_without_is_not_undone(npu):
    devices = [npu(SOFTSIGN, on_compile=failing_on("Div")), Device("B", "ORT:CPU", exclude_ops=["Softsign"])]
    with pytest.warns(PartitionerWarning, match="moves to the next device"):
        assert check(MODEL, X, devices).subgraphs[1].nodes == ("s/Div",)


BRANCHES = parse("""g (bool c, float[4] x) => (float[4] y) { a = Relu(x) y = If(c) <
    then_branch = t () => (float[4] p) { p = Softsign(a) },
    else_branch = e () => (float[4] q) { q = Neg(a) } > }""")


@pytest.mark.parametrize("flag", [True, False])
def test_rules_reach_the_branches_of_a_lowered_if(npu, flag, tmp_path):
    for _ in range(2):
        plan = check(
            BRANCHES, {**X, "c": np.array(flag)}, [npu(SOFTSIGN, lacks=["If"]), B], cache_dir=tmp_path
        )
        assert layout(plan) == ["F"] and plan.verify().ok
    assert cache_of(plan).hit


@pytest.mark.parametrize("precision", [{}, {"F": "fp16"}])
def test_a_lowering_whose_where_fails_to_compile_is_undone(npu, precision):
    devices = [npu(SOFTSIGN, lacks=["If"], on_compile=failing_on("Where")), B]
    with pytest.warns(PartitionerWarning) as said:
        plan = check(BRANCHES, {**X, "c": np.array(True)}, devices, 1e-2, precision=precision)
    assert "The rewrite of 'y' is undone" in str(said[-1].message)
    assert plan.affinity == {"a": "F", "y": "B"} and "It is not lowered, since" in plan.explain("y")
    assert plan.placements["a"].verdicts[0].half == bool(precision)


@pytest.mark.parametrize("pin", ["op:Softsign", "c/s", "c", "c/*"])
def test_a_pin_holds_for_the_parts_of_a_rewritten_node_of_a_function(npu, pin):
    model = parse("""g (float[4] x) => (float[4] y) { c = local.f(x) y = Neg(c) }
        <domain: "local", opset_import: ["": 21]> f (p) => (q) { [s] q = Softsign(p) }""")
    assert layout(check(model, X, [B, npu(SOFTSIGN)], affinity={pin: "F"})) == ["F", "B"]


def test_a_rule_defines_an_op_that_no_runtime_knows(npu):
    model = parse("g (float[4] x) => (float[4] y) { a = local.Size(x) y = Neg(a) }")
    rule = Rule("size", "Size", "(x) => (y) { y = Abs(x) }", domain="local")
    plan = partitioner.partition(model, [npu(rule), B], tolerance=1e-5, samples=[X])
    assert np.array_equal(plan.compile()(X)[0], -abs(X["x"]))
    assert plan.verify(X).ok and plan.verify(X).unchecked == ("a",)
    with pytest.raises(partitioner.UnsupportedError, match="not rewritten by the rule 'size'"):
        partitioner.partition(model, [npu(rule, lacks=["Abs"])])


def test_a_loaded_plan_says_that_its_rules_are_not_checked(npu, tmp_path):
    plan = partitioner.partition(MODEL, [npu(SOFTSIGN), B])
    plan.save(tmp_path)
    assert not plan.verify(X).unchecked
    assert "rules that rewrote 's' are not checked" in str(partitioner.load(tmp_path).verify(X))


def test_a_rewrite_never_turns_a_plan_into_an_error(npu):
    no_div = Device("B", "ORT:CPU", exclude_ops=["Div"])
    assert layout(check(MODEL, X, [npu(SOFTSIGN), no_div], memory={"F": 1})) == ["B"]
    inexact = npu(SOFTSIGN, on_compile=off_by(1.1, "s/Div"))
    assert (
        check(MODEL, X, [inexact, no_div], tolerance=1e-5, samples=[X]).placements["s"].decision.device == "B"
    )
