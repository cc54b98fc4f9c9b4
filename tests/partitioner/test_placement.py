"""Support, pins and fallbacks on real devices."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import CompileError, Device, PartitionerWarning, RunError
from runtime import Refusal
from tests.oracle import CPUS, A, B, check, floats, layout, parse, unsplit

X = {"x": floats(4)}
FIVE = "g (float[4] x) => (float[4] e) { a = Relu(x) b = Neg(a) c = Neg(b) d = Neg(c) e = Abs(d) }"


def failing_on(*names):
    def on_compile(submodel):
        if {node.name for node in submodel.model.graph.node} >= set(names):
            raise Refusal("internal error 17")

    return on_compile


def test_only_the_node_that_fails_to_compile_falls_back(fake):
    with pytest.warns(PartitionerWarning, match="'c'.*internal error 17"):
        plan = check(parse(FIVE), X, [fake("F", failing_on("c")), B], rewrite=False)
    assert plan.affinity == {"a": "F", "b": "F", "c": "B", "d": "F", "e": "F"}
    assert "compile failure" in plan.explain("c") and "internal error 17" in plan.explain("c")


def test_nodes_that_fail_only_together_are_parted(fake):
    with pytest.warns(PartitionerWarning):
        assert layout(check(parse(FIVE), X, [fake("F", failing_on("b", "d")), B], rewrite=False)) == [
            "F",
            "B",
            "F",
        ]


def test_strict_or_no_other_device_raises(fake):
    device = fake("F", failing_on("c"))
    with pytest.raises(CompileError, match=r"(?s)'c'.*internal error 17.*strict"):
        check(parse(FIVE), X, [device, B], strict=True)
    with pytest.raises(CompileError, match=r"(?s)'c'.*No other listed device"):
        check(parse(FIVE), X, [device], rewrite=False)


def test_qnn_without_a_chip_claims_selu_and_fails_to_compile_it(qnn):
    """In a process of its own, since the simulator keeps the first chip that it is told of."""
    program = """from tests.oracle import *
model = parse("g (float[1,4] x) => (float[1,4] c) { a = Relu(x) b = Selu(a) c = Sigmoid(b) }")
npu = Device("NPU", "ORT:QNN", options={"soc_model": 0, "htp_arch": 0})
assert layout(check(model, {"x": floats(1, 4)}, [npu, "ORT:CPU"], 1e-2, strict=True))[0] == "NPU"
plan = check(model, {"x": floats(1, 4)}, [npu, "ORT:CPU"], 1e-2, rewrite=False)
assert layout(plan) == ["NPU", "ORT:CPU", "NPU"] and "Failed to finalize" in plan.explain("b")"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_support_differs_between_the_four_devices(webgpu, qnn):
    model = parse("""g (float[2,2] x) => (float[2,2] e, float[2,2] s, float[2,2] h, float d) {
        e = Erf(x) s = Sign(x) h = Hardmax(x) d = Det(x) }""")
    plan = check(model, {"x": floats(2, 2)}, [webgpu, qnn, "CPU"], 1e-2, rewrite=False)
    assert plan.affinity == {"e": webgpu, "s": qnn, "h": "OV:CPU", "d": "ORT:CPU"}


def test_a_provider_that_cannot_load_is_never_reported_as_running():
    if "ORT:CUDA" in partitioner.available_devices():
        pytest.skip("CUDA works here")
    with pytest.warns(PartitionerWarning, match="ORT:CUDA"):
        plan = check(parse(FIVE), X, ["ORT:CUDA", "OV:CPU"], affinity={"c": "ORT:CUDA"})
    assert layout(plan) == ["OV:CPU"] and "ORT:CUDA is not on this machine" in str(plan)
    with pytest.raises(partitioner.DeviceError):
        partitioner.partition(parse(FIVE), ["ORT:CUDA", "OV:CPU"], strict=True)


def test_the_summary_says_why_a_device_got_nothing():
    plan = check(parse(FIVE), X, [Device("A", "ORT:CPU", only_ops=["Conv"]), B])
    assert "A got no node: it refused 5 nodes" in str(plan)


def test_a_node_that_the_runtime_optimises_away_follows_its_neighbour():
    model = parse(
        "g (float[2,2] x) => (float y) { a = Identity(x) b = Relu(a) c = Det(b) d = Dropout(c) "
        "y = Identity(d) }"
    )
    assert layout(check(model, {"x": floats(2, 2)}, "CPU", rewrite=False)) == CPUS


def test_shape_stays_with_the_tensors_producer():
    model = parse("g (float[n,2,2] x) => (int64[1] s) { d = Det(x) s = Shape(d) }")
    assert layout(check(model, {"x": floats(3, 2, 2)}, "CPU")) == ["ORT:CPU"]


def test_a_name_beats_a_glob_which_beats_an_op():
    plan = check(parse(FIVE), X, affinity={"b": "B", "[bc]": "A", "op:Neg": "B"})
    assert [plan.affinity[name] for name in "abcde"] == ["A", "B", "A", "B", "A"]


def test_unnamed_and_same_named_nodes_get_stable_names():
    model = parse(FIVE)
    for node, name in zip(model.graph.node, ["", "n", "n", "", "n"], strict=True):
        node.name = name
    assert list(partitioner.partition(model, [A]).affinity) == ["Relu_0", "n", "n_2", "Neg_3", "n_3"]


def test_a_pin_on_a_folded_node_is_accepted_and_explained():
    model = parse("g (float[4] x) => (float[4] y) { k = Neg(w) y = Add(x, k) }", w=floats(4))
    assert "folded" in check(model, X, affinity={"k": "B"}).explain("k")


def test_private_fusions_run_where_they_can():
    model = parse(
        """g (float[1,1,4,4] x) => (float[1,1,4,4] y) {
        a = com.microsoft.FusedConv<activation = "Relu">(x, w) q = com.microsoft.QuickGelu(a)
        u = com.microsoft.Inverse(q) y = Neg(u) }""",
        w=np.ones((1, 1, 1, 1), np.float32),
    )
    plan = check(model, {"x": np.eye(4, dtype=np.float32)[None, None] + 1}, "CPU")
    assert plan.affinity["u"] == "ORT:CPU" and "no conversion rule for com.microsoft.Inverse" in plan.explain(
        "u"
    )


class TestWideNumbers:
    MODEL = "g (int64[2] x) => (int64[2] y) { a = Add(x, one) b = Neg(a) y = Abs(b) }"

    def test_only_the_call_with_a_large_integer_leaves_the_device(self):
        compiled = partitioner.partition(parse(self.MODEL, one=np.int64(1)), "CPU").compile()
        assert layout(compiled.plan) == ["OV:CPU"]
        assert compiled(np.int64([101, 30_000]))[0].tolist() == [102, 30_001]
        with pytest.warns(PartitionerWarning, match="too large for OV:CPU"):
            for large in (2**40, 2**31 - 1):
                assert compiled(np.int64([large, 3]))[0].tolist() == [large + 1, 4]

    def test_it_raises_if_there_is_no_other_device(self):
        compiled = partitioner.partition(parse(self.MODEL, one=np.int64(1)), ["OV:CPU"]).compile()
        with pytest.raises(RunError, match="Add ORT:CPU"):
            compiled(np.int64([2**40, 3]))

    @pytest.mark.filterwarnings("ignore::partitioner.PartitionerWarning")
    @pytest.mark.parametrize("first", ["OV:CPU", "ORT:WEBGPU"])
    def test_it_is_followed_through_later_subgraphs(self, first):
        model = parse("g (int64[2] x) => (int64[2] y) { a = Transpose(x) b = Neg(a) y = Transpose(b) }")
        check(model, {"x": np.int64([2**40, 3])}, [first, "ORT:CPU"], affinity={"b": "ORT:CPU"})

    @pytest.mark.parametrize(
        ("text", "x"),
        [
            ("g (int64[1] x) => (int64[1] y) { y = Mul(x, x) }", np.int64([2**20 + 1])),
            ("g (int64[1] x) => (int64[1] y) <int64 c = {1099511627777}> { y = Add(x, c) }", np.int64([1])),
            ("g (float[1] x) => (int64[1] y) { y = Cast<to = 7>(x) }", np.float32([1e12])),
            ("g (int32[1] x) => (int32[1] y) <int32 c = {3}> { y = Div(x, c) }", np.int32([2**30 + 5])),
            ("g (double[1] x) => (double[1] y) { y = Add(x, x) }", np.float64([1 + 1e-12])),
        ],
    )
    def test_results_that_need_64_bits_are_exact(self, text, x):
        check(parse(text), {"x": x}, "CPU", bound=0)


def test_a_profile_and_a_defect_hold_inside_bodies():
    model = parse("""g (bool c, float[1,1,2,2] x) => (float[1,1,a,b] y) { y = If(c) <
        then_branch = t () => (float[1,1,a,b] p) { p = MaxPool<kernel_shape=[1,1], strides=[2,2],
        ceil_mode=1>(x) },
        else_branch = e () => (float[1,1,a,b] r) { r = Relu(x) } > }""")
    inputs = {"c": np.array(False), "x": floats(1, 1, 2, 2)}
    devices = [Device("A", "ORT:CPU", exclude_ops=["Relu"]), "CPU"]
    check(model, inputs, devices)
    plan = check(model, inputs, devices, affinity={"y": "ORT:CPU"})  # The pin keeps it whole.
    assert [verdict.cause for verdict in plan.placements["y"].verdicts[:2]] == ["profile", "defect"]


def test_random_nodes_are_neither_folded_nor_copied():
    model = parse(
        "g (float[4] x) => (float[4] y) { r = RandomUniform<shape = [4]>() a = Add(x, r) y = Sub(a, r) }"
    )
    compiled = partitioner.partition(model, [A, B], affinity={"y": "B"}).compile()
    assert "r" in compiled.plan.subgraphs[1].inputs
    np.testing.assert_allclose(compiled(X)[0], unsplit(model, X)[0], atol=1e-5)


def test_a_model_of_ir_version_3_lists_its_weights_as_inputs():
    model = parse("g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", opset=8, w=floats(4))
    model.ir_version = 3
    onnx.checker.check_model(model)
    assert check(model, X, "CPU").inputs == ("x",)


def test_refusals_for_a_lost_rank_name_the_node_that_lost_it():
    model = parse("g (float[a,b] x) => (int64 y) { s = Squeeze(x) t = Tanh(s) u = Relu(t) y = Size(u) }")
    plan = check(model, {"x": floats(1, 3)}, "CPU")
    (reason,) = {plan.placements[node].verdicts[0].reason for node in "stu"}
    assert "unknown from 's' (Squeeze) on" in reason


def test_refusals_for_an_unknown_rank_name_the_input():
    plan = partitioner.partition(parse("g (float[] x) => (float[] y) { y = Relu(x) }"), ["CPU"])
    assert "unknown from the input 'x' on" in plan.placements["y"].verdicts[0].reason


def test_what_follows_an_stft_of_any_length_has_a_rank():
    model = parse(
        "g (float[1,n,1] x) => (float[a,b,c,d] y) { s = STFT(x, step, window) t = Tanh(s) y = Relu(t) }",
        step=np.int64(2),
        window=np.ones(4, np.float32),
    )
    assert check(model, {"x": floats(1, 12, 1)}, "CPU", 1e-4).affinity["t"] == "OV:CPU"
