"""Shapes that depend on data cut a model, and what follows is planned for the shapes that reach it."""

import numpy as np
import pytest

import partitioner
from partitioner import PartitionerWarning, partition
from partitioner.verify.error import relative_error
from tests.faults import off_by
from tests.oracle import floats, parse, unsplit
from tests.shape_models import NPU, detector, in_format, with_hits

DEVICES = [NPU, "ORT:CPU"]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("shapes", [{}, {"x": [6, 4]}])
def test_the_layers_on_both_sides_of_the_cut_reach_the_static_device(native, shapes):
    compiled = partition(*in_format(detector(), native), shapes=shapes).compile()
    for hits in (2, 5, 0, 2):
        result = compiled(inputs := with_hits(6, hits))
        assert relative_error(result[:], unsplit(detector(), inputs)) <= 1e-5
        assert not np.shares_memory(result["y"], result["again"])
        layers = [p.decision.device for p in compiled.plan.placements.values() if p.op == "MatMul"]
        assert layers == ["NPU", "NPU"] or not hits
    assert compiled.plan.types["y"].shape == (2, 2, 2)
    assert "Shapes that depend on data cut the model before node 'head'" in str(compiled.plan)
    assert "NPU" in compiled.plan.explain("head") and compiled.plan.explain(len(compiled.plan.subgraphs) - 1)


def test_a_new_inner_shape_compiles_only_what_follows_the_cut(fake):
    compiles = []
    device = fake(
        "F", lambda submodel: compiles.append([p.name for p in submodel.inputs]), static_shapes=True
    )
    compiled = partition(detector(), [device, "ORT:CPU"]).compile()
    compiled(with_hits(6, 2))
    compiles.clear()
    results = list(compiled.map(with_hits(6, hits) for hits in (3, 2, 3)))
    assert compiles == [["boxes"]] and [len(result["y"]) for result in results] == [3, 2, 3]


def test_pins_hold_on_both_sides():
    compiled = partition(
        detector(), DEVICES, affinity={"backbone": "ORT:CPU", "y": "ORT:CPU", "head": "NPU"}
    ).compile()
    compiled(with_hits(6, 2))
    assert [compiled.plan.affinity[name] for name in ("backbone", "head", "y")] == [
        "ORT:CPU",
        "NPU",
        "ORT:CPU",
    ]


def test_light_work_after_the_choice_is_not_compiled_for_each_number():
    model = parse(
        """g (float[4, 4] x) => (float[2, ?] y) <float zero = {0}> {
            m = MatMul(x, x) good = Greater(m, zero) found = NonZero(good) y = Cast<to = 1>(found)
        }"""
    )
    plan = partition(model, DEVICES)
    assert plan.affinity["m"] == "NPU" and "for each set of shapes" not in str(plan)


def test_inner_shapes_that_change_often_give_a_warning():
    compiled = partition(detector(), DEVICES, max_shapes=2).compile()
    with pytest.warns(PartitionerWarning, match="They depend on data"):
        for hits in (1, 2, 3):
            compiled(with_hits(6, hits))


def test_a_model_has_at_most_four_phases():
    block = """g{0} = Greater(v{0}, floor) c{0} = Compress(v{0}, g{0})
        r{0} = Unsqueeze(c{0}, axis1) v{1} = MatMul(r{0}, w)"""
    body = " ".join(block.format(at, at + 1) for at in range(6))
    weights = {"floor": np.float32(-1), "axis1": [1], "w": np.float32([1.3])}
    model = parse(f"g (float[9] v0) => (float[?] v6) {{ {body} }}", **weights)
    compiled, inputs = partition(model, DEVICES).compile(), {"v0": floats(9)}
    assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= 1e-6
    assert [compiled.plan.affinity[f"v{at}"] for at in range(1, 7)] == ["NPU"] * 3 + ["ORT:CPU"] * 3


def test_a_shape_that_depends_on_data_is_not_blamed_on_the_inputs():
    model = parse("g (float[n] x) => (int64[1, ?] y) { found = NonZero(x) y = Neg(found) }")
    devices = [NPU, partitioner.Device("Host", "ORT:CPU", exclude_ops=["Neg"])]
    with pytest.raises(partitioner.UnsupportedError, match="node 'y'") as caught:
        partition(model, devices, rewrite=False).compile()({"x": floats(3)})
    assert "Fix the shapes" not in str(caught.value)


def test_verify_dump_and_save_cover_every_phase(fake, tmp_path):
    plan, inputs = (
        partition(detector(), [fake("F", off_by(2, "head"), static_shapes=True), "ORT:CPU"]),
        with_hits(6, 2),
    )
    compiled = plan.compile()
    compiled(inputs)
    fault = plan.verify(inputs).fault
    assert fault.node == "head" and "head" in compiled.plan.subgraphs[fault.subgraph].nodes
    plan.dump(tmp_path / "dump", inputs)
    assert '"head"' in (tmp_path / "dump" / "phase-2" / "dump.json").read_text()
    partition(detector(), DEVICES).save(tmp_path / "plan")
    loaded = partitioner.load(tmp_path / "plan").compile()
    assert relative_error(loaded(inputs)[:], unsplit(detector(), inputs)) <= 1e-5
    assert loaded.plan.affinity["head"] == "NPU"


def test_predicted_durations_are_counted_exactly_beside_a_device_in_half_precision(qnn):
    model = parse(
        """g (float[3] x) => (float[?, 3] y)
        <float zero = {0}, float one = {1}, int64 axis = {0}, int64[1] last = {1}> {
            scaled = Abs(x) frames = Ceil(scaled) ends = CumSum(frames, axis)
            total = ReduceSum<keepdims = 0>(frames)
            steps = Range(zero, total, one) column = Unsqueeze(steps, last)
            inside = Less(column, ends) y = Cast<to = 1>(inside)
        }"""
    )
    compiled, inputs = partition(model, [qnn, "ORT:CPU"]).compile(), {"x": np.float32([0.5, 1.5, 2.5])}
    assert np.array_equal(compiled(inputs)[0], unsplit(model, inputs)[0])
    assert compiled.plan.affinity["scaled"] == qnn and "counts towards a shape" in compiled.plan.explain(
        "ends"
    )
