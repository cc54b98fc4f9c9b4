"""What the summary, explain, the dump and verify say of rewritten nodes."""

import json
import pickle

import pytest

import partitioner
from partitioner import Device, Rule
from tests.oracle import B, cache_of, floats, parse

NPU = Device("NPU", "ORT:CPU", exclude_ops=["Softsign", "Abs", "NonZero"])
RULES = [
    Rule(
        "softsign",
        "Softsign",
        "(x) => (y) { a = Abs(x) one = Constant<value_float=1.0>() b = Add(a, one) y = Div(x, b) }",
    ),
    Rule("root", "Abs", "(x) => (y) { s = Mul(x, x) y = Sqrt(s) }", bound=3e-8),
]
MODEL = parse(
    """g (float[2,2] x) => (int64[2,k] y) {
        r = Relu(x) first = Softsign(r) second = Softsign(first) call = local.f(second) y = NonZero(call) }
    <domain: "local", opset_import: ["": 21]> f (x) => (y) { [soft] y = Softsign(x) }"""
)


def planned(**arguments):
    return partitioner.partition(MODEL, [NPU, B], rules=RULES, **arguments)


@pytest.fixture(params=["fresh", "saved", "pickled", "recalled"])
def plan(request, tmp_path):
    plan = planned(cache_dir=tmp_path / "cache")
    if request.param == "saved":
        plan.save(tmp_path / "saved")
        return partitioner.load(tmp_path / "saved")
    if request.param == "recalled":
        plan = planned(cache_dir=tmp_path / "cache")
        assert cache_of(plan).hit
    return pickle.loads(pickle.dumps(plan)) if request.param == "pickled" else plan


def test_explain_names_each_rule_of_a_chain_the_refusal_and_where_the_parts_run(plan):
    assert plan.explain("first").splitlines() == [
        "Node 'first' (Softsign) was rewritten: the rule 'softsign', which is exact, "
        "puts Abs, Add, Div in its place.",
        "  NPU  refuses (profile)  the profile excludes Softsign",
        "The rule 'root' (error at most 3e-08) then rewrote 1 node that came from it (Abs in Softsign).",
        "It runs as 4 nodes on NPU, in subgraph 0.",
    ]
    for name in ("call", "call/soft"):
        assert "'softsign'" in plan.explain(name) and "'root' (error at most 3e-08)" in plan.explain(name)


def test_the_summary_groups_by_rule_and_counts_a_rewritten_node_once(plan):
    lines = [" ".join(line.split()) for line in str(plan).splitlines()]
    assert lines[0].startswith("5 nodes in 2 subgraphs") and "4 80.0%" in lines[3]
    assert lines[lines.index("Rewritten for NPU:") + 1 :][:2] == [
        "3 Abs in Softsign root, error at most 3e-08",
        "3 Softsign softsign, exact",
    ]


def test_the_dump_has_the_chain_at_the_users_node(plan, tmp_path):
    page = plan.dump(tmp_path / "dump").read_text()
    found = json.loads((tmp_path / "dump" / "dump.json").read_text())
    rewritten = found["rewritten"]
    assert {name: each["origin"] for name, each in rewritten.items()} == {
        "first": "first",
        "second": "second",
        "call/soft": "call",
    }
    rules = rewritten["first"]["rules"]
    assert [(each["op"], each["rule"], each["bound"]) for each in rules] == [
        ("Softsign", "softsign", 0),
        ("Abs", "root", 3e-8),
    ]
    assert rules[1]["refusals"]["NPU"]["reason"] == "the profile excludes Abs"
    assert [found["nodes"][part]["op"] for part in rewritten["first"]["parts"]] == [
        "Add",
        "Div",
        "Mul",
        "Sqrt",
    ]
    assert [each["label"] for each in found["blockers"]] == ["NonZero"] and "error at most 3e-08" in page


def test_the_summary_leaves_out_no_rule_that_has_a_bound():
    ops = "Sin Cos Tan Exp Neg Relu Tanh Sigmoid Floor Ceil".split()
    lines = " ".join(f"v{at + 1} = {op}(v{at})" for at, op in enumerate(ops))
    rules = [Rule(f"drop-{op}", op, "(x) => (y) { y = Abs(x) }", bound=1e-9) for op in ops]
    model, device = (
        parse(f"g (float[2] v0) => (float[2] v10) {{ {lines} }}"),
        Device("N", "ORT:CPU", exclude_ops=ops),
    )
    assert str(partitioner.partition(model, [device, B], rules=rules)).count("error at most 1e-09") == 10


def test_many_parts_that_miss_the_first_device_are_told_briefly_and_under_the_users_op():
    steps = " ".join(f"v{at + 1} = Sin(v{at})" for at in range(200))
    rule = Rule("long", "Relu", f"(v0) => (y) {{ {steps} y = Max(v200, v200) }}")
    first, second = (
        Device("F", "ORT:CPU", only_ops=["Abs", "Max"]),
        Device("S", "ORT:CPU", exclude_ops=["Relu"]),
    )
    model = parse("g (float[2] x) => (float[2] y) { a = Abs(x) y = Relu(a) }")
    plan = partitioner.partition(model, [first, second], rules=[rule])
    told = plan.explain("y").splitlines()
    assert len(told) == 5 and "200  Sin on S  F refuses (profile): the profile does not list Sin" in told[-1]
    assert "200  Sin in Relu" in str(plan) and str(plan).count("50.0%") == 2


def test_the_pin_for_a_wrong_part_names_the_users_node_and_helps(fake):
    def spoil(submodel):
        for node in submodel.model.graph.node:
            node.op_type = "Exp" if node.op_type == "Sqrt" else node.op_type

    model = parse("g (float[4] x) => (float[4] y) { r = Neg(x) soft = Softsign(r) y = Neg(soft) }")
    devices, inputs = [fake("F", spoil, exclude_ops=["Softsign", "Abs"]), B], {"x": floats(4)}
    report = partitioner.partition(model, devices, rules=RULES).verify(inputs)
    assert (report.culprit, report.fault.op, report.fault.pin) == ("soft", "Sqrt", "soft=B")
    assert partitioner.partition(model, devices, rules=RULES, affinity={"soft": "B"}).verify(inputs).ok


def test_a_blocker_says_why_no_rule_helped(tmp_path):
    rule = Rule("useless", "NonZero", "(x) => (y) { y = NonZero(x) }")
    page = partitioner.partition(MODEL, [NPU, B], rules=[*RULES, rule]).dump(tmp_path).read_text()
    (blocker,) = json.loads((tmp_path / "dump.json").read_text())["blockers"]
    assert "not rewritten by the rule 'useless'" in blocker["remark"]
    assert "not rewritten by the rule &#x27;useless&#x27;" in page
