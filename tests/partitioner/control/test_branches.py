"""Finding the places where run-time values decide what runs."""

import openvino as ov
import pytest

from partitioner import ModelError, OptionError, find_branches, has_branching
from tests.models import model_path
from tests.oracle import parse

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'
SIGNATURE = (
    "g (float[2] x, float[n] d, bool c, int64 k) => (float[2] y) <bool yes = {1}, "
    "int64 three = {3}, int64[1] two = {2}>"
)


def choice(condition, then="p = Neg(x)", output="y"):
    return f"""{output} = If({condition}) <then_branch = t () => (float[2] p) {{ {then} }},
        else_branch = e () => (float[2] q) {{ q = Abs(x) }}>"""


def loop(trips, onward="on = Identity(go)", work="w = Neg(v)"):
    return f"""y = Loop({trips}, yes, x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {{
        {work} {onward} }}>"""


def scan(value):
    return (
        f"y, z = Scan(x, {value}) <num_scan_inputs = 1, body = b (float[2] s, "
        "float e) => (float[2] t, float f) { t = Add(s, e) f = Neg(e) }>"
    )


POSITIVE = "m = ReduceSum<keepdims = 0>({}) z = Cast<to = 9>(m)"
CASES = {
    "y = Where(c, x, x)": [],
    choice("c"): [("c",)],
    choice("yes"): [],
    "no = Not(yes) "
    + choice(
        "no",
        choice("c", "r = Neg(x) p = Neg(r)", "p")
        .replace("(float[2] p)", "(float[2] u)")
        .replace("p = Neg(r)", "u = Neg(r)"),
    ): [],
    "s = Shape(x) z = Equal(s, two) " + choice("z"): [],
    "s = Shape(d) z = Equal(s, two) " + choice("z"): [("d",)],
    "r = RandomUniform<shape = [1]>() " + POSITIVE.format("r") + choice("z"): [()],
    loop("three"): [],
    loop("k"): [("k",)],
    loop("three", POSITIVE.format("v") + " on = Identity(z)"): [("x",)],
    loop("three", work=POSITIVE.format("v") + choice("z", output="w")): [("x",)],
    scan("x"): [],
    scan("d"): [("d",)],
}


@pytest.mark.parametrize("text", CASES, ids=range(len(CASES)))
def test_what_counts_and_the_inputs_that_decide(text):
    model = parse(f"{SIGNATURE} {{ {text} }}")
    assert [branch.inputs for branch in find_branches(model)] == CASES[text]
    assert has_branching(model) == bool(CASES[text])


@pytest.mark.parametrize(
    "text", [choice("c"), choice("yes"), loop("k"), loop("three"), "y = Where(c, x, x)"], ids=range(5)
)
def test_openvino_models(text):
    model = ov.Core().read_model(parse(f"{SIGNATURE} {{ {text} }}").SerializeToString())
    assert [branch.inputs for branch in find_branches(model)] == CASES[text]


def test_an_unknown_op_that_holds_a_graph_counts():
    model = parse(f"{SIGNATURE} {{ y = local.Mystery(x) <inner = b () => (float[2] p) {{ p = Neg(x) }}> }}")
    assert has_branching(model) and not has_branching(model, leaves=["Mystery"])


def test_paths_through_functions_and_leaves():
    functions = f"""{FUNCTION} outer (x, f) => (o) {{ [call] o = local.inner(x, f) }}
        {FUNCTION} inner (x, f) => (o) {{ [pick] {choice("f", output="o")} }}"""
    model = parse(f"{SIGNATURE} {{ y = local.outer(x, c) }} {functions}")
    (branch,) = find_branches(model)
    assert (branch.node, branch.path, branch.inputs) == ("pick", ("y", "outer", "call", "inner"), ("c",))
    assert not has_branching(model, leaves=["inner"]) and not has_branching(model, leaves="local.outer")
    assert not has_branching(parse(f"{SIGNATURE} {{ y = local.outer(x, yes) }} {functions}"))
    with pytest.raises(OptionError, match="Did you mean 'inner'"):
        has_branching(model, leaves=["iner"])


def test_each_function_is_visited_once():
    doubling = "".join(
        f"{FUNCTION} f{k} (x, f) => (o) {{ a = local.f{k + 1}(x, f) o = local.f{k + 1}(a, f) }}"
        for k in range(60)
    )
    text = (
        f"{SIGNATURE} {{ y = local.f0(x, c) }} {doubling} {FUNCTION} f60 (x, f) => (o) {{ "
        f"{choice('f', output='o')} }}"
    )
    assert len(find_branches(parse(text))) == 1
    with pytest.raises(ModelError, match="recursive"):
        find_branches(parse(text.replace("local.f60", "local.f0")))


def test_real_models():
    assert find_branches(model_path("silero"))[0].inputs == ("sr",)
    assert not has_branching(model_path("minilm"))
