"""Precision for each device, and placement under an accuracy bound."""

import math

import numpy as np
import onnx
import openvino as ov
import pytest

import partitioner
from partitioner import AccuracyError, Device
from partitioner.compile.extractor import SubmodelExtractor
from partitioner.verify.error import relative_error
from runtime import Refusal
from tests.control_models import every_path, random_control_model
from tests.faults import off_by
from tests.oracle import A, B, check, floats, layout, on, parse, unsplit
from tests.random_models import layers, random_dag, random_pins

BOTH = {"A": "fp16", "B": "fp16"}
ROUNDED = 1e-5
"""An error above this shows that a run was in half: float32 stays far below it."""


def weight_types(plan):
    return [
        {t.data_type for t in SubmodelExtractor(plan).submodel(s).model.graph.initializer}
        for s in plan.subgraphs
    ]


def in_half(plan):
    """For each node on a device, in bodies too, whether it computes in half there."""
    return [
        verdict.half
        for part in plan.walk()
        for placement in part.placements.values()
        for device, verdict in zip(part.devices, placement.verdicts, strict=True)
        if device.name == placement.decision.device
    ]


def test_only_that_devices_subgraphs_are_converted():
    plan = check(*layers(3, 16), bound=5e-3, affinity={"?1": "B"}, precision={"A": "fp16"})
    assert weight_types(plan) == [
        {onnx.TensorProto.FLOAT16},
        {onnx.TensorProto.FLOAT},
        {onnx.TensorProto.FLOAT16},
    ]
    assert {known.dtype for known in plan.types.values()} == {"float32"}
    assert "A computes in fp16" in str(plan) and "tolerance" in str(plan)


@pytest.mark.parametrize("backend", ["ORT:CPU", "OV:CPU", "ORT:WEBGPU"])
def test_values_cross_in_half_and_kept_ones_in_float32(backend):
    model = parse(
        """g (float[1,4] x) => (float[1,4] y) { r = Relu(x) v = Abs(r) p = Pow(v, two)
        m = ReduceMean<axes = [-1]>(p) s = Sqrt(m) d = Div(v, s) y = Tanh(d) }""",
        17,
        two=np.float32(2),
    )
    inputs, devices = {"x": np.full((1, 4), 300, np.float32)}, [Device("A", backend), B]
    plan = check(model, inputs, devices, 5e-3, affinity=on(B="v p"), precision=BOTH)
    assert (plan.types["r"].dtype, plan.types["p"].dtype) == ("float16", "float32")
    assert "stays float32 since it is a reduction" in plan.explain("p")


def test_an_op_without_a_half_kernel_stays_float32_on_its_device(fake):
    def no_half_tanh(submodel):
        if (
            any(node.op_type == "Tanh" for node in submodel.model.graph.node)
            and submodel.inputs[0].type.dtype == "float16"
        ):
            raise Refusal("no kernel")

    plan = check(*layers(2, 16), [fake("F", on_query=no_half_tanh), B], 5e-3, precision={"F": "fp16"})
    assert (
        layout(plan) == ["F"] and [p.verdicts[0].half for p in plan.placements.values()] == [True, False] * 2
    )
    assert "no float16 kernel" in plan.explain("t0")


def test_a_node_that_fails_to_compile_in_half_is_tried_in_float32(fake):
    def no_half_weight(submodel):
        if any(
            t.name == "w1" and t.data_type == onnx.TensorProto.FLOAT16
            for t in submodel.model.graph.initializer
        ):
            raise Refusal("internal error")

    with pytest.warns(partitioner.PartitionerWarning, match="'m1'.*tried in float32"):
        plan = check(*layers(3, 16), [fake("F", no_half_weight), B], 5e-3, precision={"F": "fp16"})
    assert layout(plan) == ["F"]
    assert [name for name, p in plan.placements.items() if not p.verdicts[0].half] == ["m1"]
    assert weight_types(plan) == [{onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT}]


def test_samples_keep_a_large_value_in_float32(webgpu):
    model = parse(
        "g (float[1,4] x) => (float[1,4] y) { v = MatMul(x, w) y = Div(v, k) }",
        w=np.full((4, 4), 175, np.float32),
        k=np.float32(100),
    )
    inputs = {"x": np.full((1, 4), 100, np.float32)}
    blind = partitioner.partition(model, [webgpu], precision={webgpu: "fp16"}).compile()
    assert relative_error(blind(inputs)[:], unsplit(model, inputs)) > 5e-2
    plan = check(model, inputs, [webgpu], 5e-3, precision={webgpu: "fp16"}, samples=[inputs])
    assert "stays float32 since 'v' reaches 7e+04 on the samples" in plan.explain("v")


@pytest.mark.parametrize("seed", range(12))
def test_random_splits_in_half(seed):
    model, inputs = random_dag(seed)
    devices = [Device("A", "OV:CPU"), B] if seed % 3 == 0 else [A, B]
    pins = random_pins(partitioner.partition(model, devices), seed)
    precision = {"A": "bf16", "B": "fp16"} if seed % 3 == 0 else BOTH
    compiled = partitioner.partition(model, devices, affinity=pins, precision=precision).compile()
    assert ROUNDED < relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= 5e-2
    assert np.mean(in_half(compiled.plan)) > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_control_flow_in_half(seed):
    model, npu = random_control_model(seed), Device("A", "ORT:CPU", exclude_ops=["If", "Loop", "Scan"])
    compiled = partitioner.partition(model, [npu, B], precision=BOTH).compile()
    errors = [relative_error(compiled(each)[:], unsplit(model, each)) for each in list(every_path())[::5]]
    assert all(error < 2e-2 for error in errors) and max(errors) > ROUNDED
    assert np.mean(in_half(compiled.plan)) > 0.5


def test_external_weights_in_half(tmp_path):
    model, inputs = layers(2, 200)
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True)
    devices = [Device("A", "OV:CPU"), B]
    compiled = partitioner.partition(path, devices, affinity={"m1": "B"}, precision=BOTH).compile()
    assert ROUNDED < relative_error(compiled(inputs)[:], unsplit(path, inputs)) <= 5e-3
    assert layout(compiled.plan) == ["A", "B", "A"] and all(in_half(compiled.plan))


def test_an_openvino_model_in_half_by_openvinos_own_means():
    core = ov.Core()
    if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("this processor has no bf16")
    model, inputs = layers(4, 64)
    native, devices = core.read_model(model.SerializeToString()), [Device(name, "OV:CPU") for name in "AB"]
    arguments = {"affinity": {"m[23]": "B"}, "precision": {"A": "bf16", "B": "bf16"}}
    compiled = partitioner.partition(native, devices, **arguments).compile()
    assert "bfloat16" in {known.dtype for known in compiled.plan.types.values()}
    assert 1e-3 < relative_error(compiled(inputs)[:], unsplit(model, inputs)) < 5e-2
    compiled = partitioner.partition(native, devices, tolerance=1e-4, samples=[inputs], **arguments).compile()
    assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= 1e-4


@pytest.mark.parametrize("culprits", [["t20"], ["m3", "t50"]])
def test_only_the_culprits_move_in_few_compiles(fake, culprits):
    model, inputs = layers(64, 8)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), tensor.name))
    compiles, fault = [], off_by(1.5, *culprits)
    device = fake("F", lambda submodel: (compiles.append(1), fault(submodel)))
    plan = partitioner.partition(model, [device, B], tolerance=1e-3, samples=[inputs])
    assert [name for name, home in plan.affinity.items() if home == "B"] == culprits
    assert len(compiles) <= len(culprits) * (2 * math.log2(128) + 4)
    assert plan.measured["accuracy"]["error"] <= 1e-3 < plan.measured["accuracy"]["before"]
    assert "Decided by accuracy" in plan.explain(culprits[0]) and "causes an error of" in plan.explain(
        culprits[0]
    )
    assert relative_error(plan.compile()(inputs)[:], unsplit(model, inputs)) <= 1e-3


def test_a_fault_that_needs_several_nodes_together_moves_only_those(fake):
    model, inputs = layers(16, 8)

    def faulty_fusion(submodel):
        if {"m7", "t7", "m8"} <= {node.name for node in submodel.model.graph.node}:
            off_by(2, "m8")(submodel)

    plan = check(model, inputs, [fake("F", faulty_fusion), B], 1e-3, tolerance=1e-3, samples=[inputs])
    assert [name for name, home in plan.affinity.items() if home == "B"] == ["m7", "t7", "m8"]


def test_a_node_that_suffers_in_half_stays_on_its_device_in_float32(webgpu):
    model = parse(
        "g (float[1,8] x) => (float[1,8] y) { m = MatMul(x, w) a = Add(m, k) b = Sub(a, l) y = Tanh(b) }",
        w=floats(8, 8) / 3,
        k=np.full(8, 2000.5, np.float32),
        l=np.full(8, 2000, np.float32),
    )
    inputs = {"x": floats(1, 8)}
    plan = check(
        model, inputs, [webgpu, B], 1e-2, precision={webgpu: "fp16"}, tolerance=1e-2, samples=[inputs]
    )
    assert layout(plan) == [webgpu] and plan.placements["m"].verdicts[0].half
    assert {move["action"] for move in plan.measured["accuracy"]["moves"]} == {"kept in float32"}


def test_an_unmet_bound_says_how_close_the_best_came(fake):
    model, inputs = layers(2, 8)
    device = fake("F", off_by(1.25, "t1"))
    for devices, pins in (([device], {}), ([device, B], {"t1": "F"})):
        with pytest.raises(AccuracyError, match=r"tolerance of 0\.01: the best came to 0\.25"):
            partitioner.partition(model, devices, affinity=pins, tolerance=1e-2, samples=[inputs])


def test_a_matmul_that_saturates_on_qnn_moves(qnn):
    model = parse(
        "g (float[1,4] x) => (float[1,4] y) { r = Relu(x) v = MatMul(r, w) d = Sqrt(v) y = Log(d) }",
        w=np.full((4, 4), 900, np.float32),
    )
    inputs = {"x": np.full((1, 4), 100, np.float32)}
    plan = check(model, inputs, [qnn, B], 1e-2, tolerance=1e-2, samples=[inputs])
    assert plan.affinity["v"] == "B" and plan.affinity["r"] == qnn


def test_a_gelu_that_qnn_fuses_is_offered_only_where_it_is_measured(qnn):
    model = parse(
        "g (float[1,8] x) => (float[1,8] y) { d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) "
        "y = Mul(m, half) }",
        root=np.float32(2**0.5),
        one=np.float32(1),
        half=np.float32(0.5),
    )
    inputs = {"x": floats(1, 8)}
    assert layout(check(model, inputs, [qnn, B], 1e-2, rewrite=False)) == [qnn, "B", qnn]
    assert check(model, inputs, [qnn, B], 1e-3).outcomes["e"].kind == "rewritten"
    assert layout(check(model, inputs, [qnn, B], 5e-2, tolerance=5e-2, samples=[inputs])) == [qnn]
    tight = check(model, inputs, [qnn, B], 1e-6, tolerance=1e-6, samples=[inputs])
    first = tight.measured["accuracy"]["moves"][0]
    assert first["nodes"] == ["e"] and "fused GELU" in first["reason"]
