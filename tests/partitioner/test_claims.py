"""A claim on several nodes holds only while they stay together."""

import itertools
import random

import numpy as np
import pytest

import partitioner
from partitioner import Device, PinError
from partitioner.backend import Refusal
from tests.oracle import B, check, floats, layout, parse

pytestmark = pytest.mark.filterwarnings("error::partitioner.PartitionerWarning")

WEIGHTS = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
LINES = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
GELU = parse(f"g (float[1,8] x) => (float[1,8] y) {{ {LINES} }}", **WEIGHTS)
X = {"x": floats(1, 8)}
LOOSE = {"tolerance": 5e-2, "samples": [X]}


def only_within(op, neighbours):
    """Refuses each `op` unless its submodel has all of the `neighbours`, joined to it."""

    def on_submodel(submodel):
        graph = submodel.model.graph
        entering = {port.name for port in graph.input}
        for node in (node for node in graph.node if node.op_type == op):
            if node.input[0] in entering or not neighbours <= {other.name for other in graph.node}:
                raise Refusal(f"{op} is not fused", [node.name])

    return on_submodel


@pytest.fixture
def fusing(fake):
    refuse = only_within("Erf", set("damy"))
    return fake("F", refuse, refuse)


def test_pinning_the_add_of_a_gelu_compiles_on_qnn_with_no_warning(qnn):
    plan = check(GELU, X, [qnn, "ORT:CPU"], 5e-2, affinity={"a": "ORT:CPU"}, strict=True, **LOOSE)
    assert plan.affinity == {"d": qnn, "e": "ORT:CPU", "a": "ORT:CPU", "m": qnn, "y": qnn}
    assert "it takes it only while 'd', 'e', 'a', 'm', 'y' stay together" in plan.explain("e")


def test_precision_does_not_change_the_steps_that_a_tolerance_tries(qnn):
    for precision in ({}, {qnn: "fp16"}):
        assert layout(check(GELU, X, [qnn, B], 5e-2, precision=precision, **LOOSE)) == [qnn]
        tight = check(GELU, X, [qnn, B], 1e-6, precision=precision, tolerance=1e-6, samples=[X])
        first = tight.measured["accuracy"]["moves"][0]
        assert first["nodes"] == ["e"] and "fused GELU" in first["reason"]


def test_under_any_pins_the_erf_is_on_the_device_exactly_if_all_its_neighbours_are(fusing):
    for pinned in itertools.chain.from_iterable(itertools.combinations("damy", size) for size in range(5)):
        plan = check(GELU, X, [fusing, B], affinity=dict.fromkeys(pinned, "B"), strict=True, **LOOSE)
        away = {*pinned, "e"} if pinned else set()
        assert {node for node, device in plan.affinity.items() if device == "B"} == away


@pytest.mark.parametrize("pinned", ["d", "e"])
def test_half_precision_that_only_the_whole_claim_has_is_not_used_for_a_part(fake, pinned):
    def refuse(submodel):
        only_within("Erf", set("damy"))(submodel)
        graph = submodel.model.graph
        halves = {weight.name for weight in graph.initializer if weight.data_type == weight.FLOAT16}
        for node in graph.node if "e" not in [node.name for node in graph.node] else ():
            if node.name == "a" and halves.intersection(node.input):
                raise Refusal("no Add in half", ["a"])

    devices = [fake("F", refuse, refuse), B]
    plan = check(
        GELU, X, devices, 5e-2, affinity={pinned: "B"}, precision={"F": "fp16"}, strict=True, **LOOSE
    )
    assert plan.affinity["a"] == "F" and not plan.verdict("a").half


def test_a_pin_that_needs_a_parted_claim_is_an_error(fusing):
    with pytest.raises(PinError, match=r"(?s)'e'.*only while"):
        partitioner.partition(GELU, [fusing, B], affinity={"e": "F", "a": "B"}, **LOOSE)


def test_the_device_of_a_claim_gets_the_neighbours_that_an_earlier_one_would(fusing):
    first = Device("A", "ORT:CPU", exclude_ops=["Erf"])
    plan = check(GELU, X, [first, fusing, B], strict=True, rewrite=False, **LOOSE)
    assert layout(plan) == ["F"] and "only together with it" in plan.explain("a")


def test_a_claim_is_not_used_where_another_device_must_run_between_its_nodes(fake):
    text = LINES.replace("m = Mul(x, a)", "t = Tanh(d) m = Mul(t, a)")
    refuse = only_within("Erf", set("damy"))
    devices = [fake("F", refuse, refuse, exclude_ops=["Tanh"]), B]
    model = parse(f"g (float[1,8] x) => (float[1,8] y) {{ {text} }}", **WEIGHTS)
    assert check(model, X, devices, strict=True, rewrite=False, **LOOSE).affinity["e"] == "B"


def test_a_memory_budget_or_a_loaded_plan_never_leaves_the_erf_alone(fake, fusing, tmp_path):
    homes = set()
    for budget in range(40, 200, 16):
        plan = check(GELU, X, [fusing, B], memory={"F": budget}, strict=True, **LOOSE)
        homes.add(plan.affinity["e"])
    assert homes == {"F", "B"}

    def and_no_add(submodel):
        only_within("Erf", set("damy"))(submodel)
        if any(node.name == "a" for node in submodel.model.graph.node):
            raise Refusal("no Add today", ["a"])

    partitioner.partition(GELU, [fusing, B], **LOOSE).save(tmp_path)
    fake("F", and_no_add)
    with pytest.warns(partitioner.PartitionerWarning) as said:
        assert partitioner.load(tmp_path).compile().plan.affinity["e"] == "B"
    assert len(said) == 1


@pytest.mark.parametrize("seed", range(10))
def test_quantised_units_under_random_pins_compile_at_the_first_try(fake, seed):
    def only_quantised(submodel):
        graph = submodel.model.graph
        writers = {node.output[0]: node.op_type for node in graph.node}
        quantised = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
        for node in (node for node in graph.node if node.op_type == "Add"):
            if node.output[0] not in quantised or {writers.get(name) for name in node.input} != {
                "DequantizeLinear"
            }:
                raise Refusal("it adds only integers", [node.name])

    chance, lines = random.Random(seed), ["q0 = QuantizeLinear(x, s, z) d0 = DequantizeLinear(q0, s, z)"]
    for k in range(1, 7):
        lines.append(f"a{k} = Add(d{k - 1}, d{chance.randrange(k)}) q{k} = QuantizeLinear(a{k}, s, z)")
        lines.append(f"d{k} = DequantizeLinear(q{k}, s, z)")
    text = f"g (float[1,8] x) => (float[1,8] d6) {{ {' '.join(lines)} }}"
    model, devices = (
        parse(text, s=np.float32(0.25), z=np.uint8(128)),
        [fake("F", only_quantised, only_quantised), B],
    )
    assert layout(check(model, X, devices, strict=True)) == ["F"]
    pins = {f"{chance.choice('adq')}{chance.randrange(1, 7)}": "B" for _ in range(2)}
    for strategy in ("fewest", "connected"):
        assert "F" in layout(check(model, X, devices, affinity=pins, strategy=strategy, strict=True))
