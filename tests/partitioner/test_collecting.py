"""Models that are hard to cut into subgraphs that can run in order."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import Device
from partitioner.compile.extractor import SubmodelExtractor
from partitioner.model.onnx.merge import frame_of, merge_submodels
from partitioner.verify.error import relative_error
from tests.oracle import CPUS, A, B, check, floats, layout, on, parse, unsplit
from tests.random_models import random_dag, random_pins

XY = {"x": floats(4), "y": floats(4, seed=1)}
X = {"x": floats(4)}


@pytest.mark.parametrize("strategy", ["fewest", "connected"])
@pytest.mark.parametrize("size", [2, 4, 50])
def test_halves_that_need_each_other_in_a_ring(size, strategy):
    lines = [f"p{k} = Relu({'xy'[k % 2]}) q{k} = Add(p{k}, p{(k + 1) % size})" for k in range(size)]
    outputs = ", ".join(f"float[4] q{k}" for k in range(size))
    model = parse(f"g (float[4] x, float[4] y) => ({outputs}) {{ {' '.join(lines)} }}")
    pins = {f"{stem}{k}": "AB"[k % 2] for stem in "pq" for k in range(size)}
    plan = check(model, XY, affinity=pins, strategy=strategy)
    assert len(plan.subgraphs) == (3 if strategy == "fewest" else size + 1)


def test_two_chains_that_cross_through_the_other_device():
    model = parse("""g (float[4] x, float[4] y) => (float[4] a2, float[4] a4) {
        a1 = Relu(x) a3 = Relu(y) u = Neg(a1) v = Neg(a3) a2 = Add(a1, v) a4 = Add(a3, u) }""")
    assert layout(check(model, XY, affinity=on(A="a1 a2 a3 a4", B="u v"))) == ["A", "B", "A"]


@pytest.mark.parametrize(
    ("line", "weights"),
    [
        ("", {"c": floats(4)}),
        ("c = Constant<value = float[4] {1, 2, 3, 4}>()", {}),
        ("c = Cast<to = 1>(h)", {"h": np.float16([1, 2, 3, 4])}),
        ("c = DequantizeLinear(i, s)", {"i": np.int8([1, 2, 3, 4]), "s": np.float32(0.5)}),
    ],
)
@pytest.mark.parametrize("strategy", ["fewest", "connected"])
def test_a_shared_constant_connects_nothing(line, weights, strategy):
    model = parse(
        f"g (float[4] x) => (float[4] r) {{ {line} p = Add(x, c) q = Relu(p) r = Mul(q, c) }}", **weights
    )
    plan = check(model, X, affinity=on(A="p r", B="q"), strategy=strategy)
    assert [subgraph.inputs for subgraph in plan.subgraphs] == [("x",), ("p",), ("q",)]
    assert [s.copied for s in plan.subgraphs] == [
        ("c",) * ("Dequantize" in line),
        (),
        ("c",) * ("Dequantize" in line),
    ]


@pytest.mark.parametrize("order", ["abd", "bad", "dab", "dba"])
def test_the_order_in_the_file_does_not_matter(order):
    lines = {"a": "a = Relu(x)", "b": "b = Neg(x)", "d": "d = Add(a, b)"}
    model = parse(f"g (float[4] x) => (float[4] d) {{ {' '.join(lines[name] for name in order)} }}")
    assert layout(check(model, X, affinity=on(A="a d", B="b"))) == ["B", "A"]


def test_quantised_units_that_interleave_are_reported():
    model = parse(
        """g (int8[4] x) => (int8[4] q1, int8[4] q2) {
        d = DequantizeLinear(x, s, z) r = Sigmoid(d) q1 = QuantizeLinear(r, s, z)
        u = Neg(q1) e = DequantizeLinear(u, s, z) t = Add(d, e) q2 = QuantizeLinear(t, s, z) }""",
        s=np.float32(0.1),
        z=np.int8(0),
    )
    plan = check(model, {"x": np.int8([1, -5, 20, 7])}, affinity={"u": "B"})
    assert layout(plan) == ["A", "B", "A"]
    assert any("quantised unit" in note for note in plan.notes)


def test_a_quantised_unit_moves_whole_and_is_cut_at_its_integers():
    model = parse(
        """g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        r = Sigmoid(d) q2 = QuantizeLinear(r, s, z) y = DequantizeLinear(q2, s, z) }""",
        s=np.float32(0.1),
        z=np.int8(0),
    )
    plan = check(model, X, [Device("A", "ORT:CPU", exclude_ops=["Sigmoid"]), B], rewrite=False)
    assert plan.subgraphs[1].nodes == ("d", "r", "q2")


def test_a_chain_of_20000_nodes():
    lines = " ".join(f"v{k + 1} = Neg(v{k})" for k in range(20_000))
    model = parse(f"g (float[4] v0) => (float[4] v20000) {{ {lines} }}")
    plan = partitioner.partition(model, [A, B], affinity={"v10000": "B"})
    assert [len(subgraph.nodes) for subgraph in plan.subgraphs] == [9_999, 1, 10_000]


@pytest.mark.parametrize("seed", range(40))
def test_random_dags_give_the_unsplit_result_and_merge_back(seed):
    model, inputs = random_dag(seed)
    devices = [*CPUS, A] if seed % 4 == 0 else [A, B, Device("C", "ORT:CPU")][: 2 + seed % 2]
    pins = random_pins(partitioner.partition(model, devices), seed)
    fewest, connected = (
        check(model, inputs, devices, affinity=pins, strategy=s) for s in ("fewest", "connected")
    )
    assert fewest.lower_bound <= len(fewest.subgraphs) <= len(connected.subgraphs)
    for plan in (fewest, connected):
        assert {name: plan.affinity[name] for name in pins} == pins
        submodels = [SubmodelExtractor(plan).submodel(subgraph).model for subgraph in plan.subgraphs]
        order = dict.fromkeys(name for subgraph in plan.subgraphs for name in subgraph.nodes)
        merged = merge_submodels(frame_of(plan.model), submodels, list(order))
        onnx.checker.check_model(merged, full_check=True)
        assert relative_error(unsplit(merged, inputs), unsplit(model, inputs)) < 1e-6


def test_plans_are_identical_under_any_hash_seed():
    program = """
import partitioner
from tests.oracle import *
from tests.random_models import *
for seed in range(6):
    model, devices = random_dag(seed, 40)[0], [A, B, Device("C", "ORT:CPU")]
    pins = random_pins(partitioner.partition(model, devices), seed)
    for strategy in ("fewest", "connected"):
        print(partitioner.partition(model, devices, affinity=pins, strategy=strategy).subgraphs)"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2", "3")
    }
    assert len(printed) == 1
