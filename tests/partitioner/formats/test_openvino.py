"""OpenVINO models through `partition()`, against the unsplit model on OpenVINO."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import partitioner
from partitioner import Device
from partitioner.compile.extractor import SubmodelExtractor
from partitioner.model.openvino.identity import fingerprint
from partitioner.verify.error import relative_error
from tests.control_models import every_path, random_control_model
from tests.openvino_models import EXACT, accumulator, decoder, two_in_two_out
from tests.oracle import floats
from tests.random_models import layers, random_dag, random_pins

DEVICES = [Device("A", "OV:CPU"), Device("B", "OV:CPU")]
CORE = ov.Core()


def split_at_random(model, feeds, tmp_path, seed=0):
    """Assert the unsplit result, also of the saved plan, and that the model is untouched."""
    before, reference = fingerprint(model), CORE.compile_model(model, "CPU", EXACT)
    pins = random_pins(partitioner.partition(model, DEVICES), seed)
    plan = partitioner.partition(model, DEVICES, affinity=pins)
    plan.save(tmp_path / "plan")
    loaded = partitioner.load(tmp_path / "plan")
    assert loaded == plan
    for compiled in (plan.compile(), loaded.compile()):
        for feed in feeds:
            expected = reference(feed)
            assert relative_error(compiled(feed)[:], [expected[port] for port in reference.outputs]) < 1e-4
    assert fingerprint(model) == before
    return plan


@pytest.mark.parametrize("seed", range(6))
def test_random_dags(seed, tmp_path):
    model, inputs = random_dag(seed)
    split_at_random(CORE.read_model(model.SerializeToString()), [list(inputs.values())], tmp_path, seed)


@pytest.mark.parametrize("seed", [0, 2, 3])  # OpenVINO cannot read the model of seed 1.
def test_bodies(seed, tmp_path):
    model = CORE.read_model(random_control_model(seed, loops=False).SerializeToString())
    split_at_random(model, [list(feed.values()) for feed in every_path()][:8], tmp_path, seed)


def test_pre_and_post_processing(tmp_path):
    x = ops.parameter([1, 3, 4, 4], np.float32, name="image")
    steps = ov.preprocess.PrePostProcessor(ov.Model([ops.relu(ops.multiply(x, floats(1, 3, 1, 1)))], [x]))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(
        ov.Layout("NHWC")
    ).set_spatial_dynamic_shape()
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).resize(
        ov.preprocess.ResizeAlgorithm.RESIZE_LINEAR
    ).mean(100.0)
    steps.output().tensor().set_element_type(ov.Type.f16)
    images = [[np.random.default_rng(0).integers(0, 255, (1, side, side, 3), np.uint8)] for side in (8, 5)]
    assert len(split_at_random(steps.build(), images, tmp_path).subgraphs) > 1


def test_an_ir_file_with_compressed_weights(tmp_path):
    model, inputs = layers(3, 64)
    ov.save_model(CORE.read_model(model.SerializeToString()), tmp_path / "m.xml", compress_to_fp16=True)
    split_at_random(CORE.read_model(tmp_path / "m.xml"), [[inputs["x"]]], tmp_path)
    plan = partitioner.partition(tmp_path / "m.xml", DEVICES, affinity={"m1": "B"})
    assert [len(subgraph.copied) for subgraph in plan.subgraphs] == [1, 1, 1]


def test_submodels_share_the_weights():
    def addresses(model):
        return {op.data.ctypes.data for op in model.get_ops() if op.get_type_name() == "Constant"}

    model = two_in_two_out()
    plan = partitioner.partition(model, DEVICES, affinity={"s": "B"})
    assert addresses(SubmodelExtractor(plan).submodel(plan.subgraphs[0]).model) == addresses(model)


def test_a_saved_plan_stores_once_the_weights_that_its_steps_share(tmp_path):
    weights = [ops.constant(floats(128, 128, seed=seed) / 12) for seed in range(3)]
    x = value = ops.parameter([1, 128], np.float32)
    for at, (name, weight) in enumerate([("a", 0), ("b", 1), ("a", 2), ("b", 0), ("b", 2)]):
        value = ops.matmul(value, weights[weight], False, False, name=f"{name}{at}")
    model, inputs = ov.Model([value], [x]), [floats(1, 128)]
    partitioner.partition(model, DEVICES, affinity={"a?": "A", "b?": "B"}).save(tmp_path)
    assert sorted(path.stat().st_size for path in tmp_path.glob("*.bin")) == [2**16, 2**17]
    expected = CORE.compile_model(model, "CPU", EXACT)(inputs)[0]
    assert relative_error(partitioner.load(tmp_path).compile()(inputs)[0], expected) < 1e-4


def test_fixed_shapes_and_values():
    plan = partitioner.partition(
        two_in_two_out(-1), DEVICES, shapes={"x": [3, 4]}, constants={"y": np.ones((3, 4))}
    )
    assert plan.inputs == ("x",) and plan.compile()(floats(3, 4))["middle"].shape == (3, 4)


def test_a_compiled_plan_keeps_its_state():
    compiled = partitioner.partition(accumulator(), DEVICES, affinity={"update": "B"}).compile()
    reference, inputs = CORE.compile_model(accumulator(), "CPU", EXACT), [floats(2, seed=k) for k in range(4)]
    expected = [reference(x)[0] for x in inputs]
    assert relative_error([compiled(x)[0] for x in inputs], expected) < 1e-5
    compiled.reset_state()
    assert relative_error([result[0] for result in compiled.map(inputs)], expected) < 1e-5
    assert compiled.plan.verify().ok


@pytest.mark.parametrize(
    ("content", "words"), [(b"<html/>", "not an OpenVINO IR"), (b"<net name=", "cannot read")]
)
def test_a_file_that_is_no_ir(content, words, tmp_path):
    (tmp_path / "m.xml").write_bytes(content)
    with pytest.raises(partitioner.ModelError, match=words):
        partitioner.partition(tmp_path / "m.xml")


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_a_growing_cache_is_right_on_one_device_and_under_any_split(seed, tmp_path):
    model = decoder()
    pins = {} if seed is None else random_pins(partitioner.partition(model, DEVICES), seed, 3)
    plan = partitioner.partition(model, DEVICES, affinity=pins)
    plan.save(tmp_path)
    for compiled in (plan.compile(), partitioner.load(tmp_path).compile()):
        reference = CORE.compile_model(model, "CPU", EXACT)
        for tokens in ([1, 2], [3], [4], [5, 6, 7]):
            assert relative_error(compiled(np.int64([tokens]))[0], reference(np.int64([tokens]))[0]) < 1e-4
