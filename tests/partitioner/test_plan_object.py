"""A plan as a Python object, the identity of its compiled subgraphs, and where warnings point."""

import copy
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import partitioner
from partitioner import Device, PartitionerWarning
from partitioner.backend import Refusal
from partitioner.core.problem import Problem
from tests.openvino_models import accumulator
from tests.oracle import CPUS, A, B, cache_of, check, floats, parse, relative_error, unsplit
from tests.partitioner.control.test_control_flow import loop
from tests.random_models import layers

COPIES = [copy.copy, copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))]


@pytest.mark.parametrize("copied", COPIES, ids=["copy", "deepcopy", "pickle"])
def test_a_copy_is_equal_and_runs(copied):
    model, inputs = loop(8, "m = Neg(v)"), {"n": np.array(2), "x": floats(1, 8)}
    plan = partitioner.partition(model, [Device("A", "OV:CPU"), B], affinity={"op:Hardmax": "B"})
    other = copied(plan.compile().plan)
    assert other == plan and other is not plan and str(other) == str(plan)
    assert len(list(other.walk())) > 1 and all(isinstance(part, partitioner.Plan) for part in other.walk())
    assert relative_error(other.compile()(inputs)[:], unsplit(model, inputs)) < 1e-4

    stateful = partitioner.partition(accumulator(), "CPU")
    first, second = stateful.compile(), copied(stateful).compile()
    for _ in range(3):
        assert relative_error(second(np.ones(2, np.float32))[:], first(np.ones(2, np.float32))[:]) == 0


def test_a_pickle_runs_in_another_process_without_the_models_files(tmp_path):
    model, inputs = layers(3, 64)
    expected = unsplit(model, inputs)
    (folder := tmp_path / "model").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True)
    data = pickle.dumps(partitioner.partition(folder / "m.onnx", CPUS, affinity={"?1": "ORT:CPU"}))
    shutil.rmtree(folder)
    program = "list(__import__('pickle').loads(data).compile()(inputs)[:])"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert (
            relative_error(pool.submit(eval, program, {"data": data, "inputs": inputs}).result(), expected)
            < 1e-5
        )


def test_an_error_of_planning_can_be_pickled():
    with pytest.raises(partitioner.UnsupportedError) as raised:
        partitioner.partition(
            parse("g (float[2,2] x) => (float y) { y = Det(x) }"), ["OV:CPU"], rewrite=False
        )
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_names_of_the_first_release_still_work():
    plan = check(
        parse("g (double[1] x) => (double[1] y) <double k = {1}> { n = Neg(k) y = Add(x, n) }"),
        {"x": np.ones(1)},
        "CPU",
    )
    assert plan.fates["n"].kind == "folded" and plan.placements["y"].verdicts[0].reluctant
    assert plan.placements["y"].decision.cause == "support"


@pytest.mark.parametrize("native", [False, True])
def test_one_compiler_tells_shapes_and_weights_apart_and_shares_what_is_equal(native):
    def model(seed):
        text = "g (float[n,4] x, float[4] k) => (float[n,4] y, float[4] z) { y = MatMul(x, w) z = Neg(k) }"
        return parse(text, w=floats(4, 4, seed=seed))

    def given(seed):
        return partitioner.Core().read_model(model(seed).SerializeToString()) if native else model(seed)

    devices = [Device(name, "OV:CPU") for name in "AB"]
    first = partitioner.partition(given(0), devices, affinity={"op:Neg*": "B"})
    other = partitioner.partition(given(1), devices, affinity={"op:Neg*": "B"})
    context, programs = first._driver.context(), []
    for plan, seed, rows in ((first, 0, 2), (first, 0, 3), (other, 1, 3)):
        fixed = plan.model.specialize({"x": [rows, 4]}, {})
        programs.append(context.build(plan._driver.plan(Problem(fixed, plan.problem.targets, plan.options))))
        inputs = {"x": floats(rows, 4), "k": floats(4)}
        assert relative_error(programs[-1].run(list(inputs.values())), unsplit(model(seed), inputs)) < 1e-5
    steps = [step for each in programs for step in each.program.schedule.steps]
    assert [len({id(step.executable) for step in steps if step.device == name}) for name in "AB"] == [3, 1]


def test_a_cached_blob_serves_another_model_that_has_the_same_subgraph(tmp_path):
    check(*layers(3, 16), CPUS, affinity={"?1": "ORT:CPU"}, cache_dir=tmp_path)
    plan = check(*layers(2, 16), CPUS, affinity={"?1": "ORT:CPU"}, cache_dir=tmp_path)
    assert not cache_of(plan).hit and not cache_of(plan).compiled_any


def test_warnings_point_at_the_users_line_however_deep_they_arise(fake):
    def refuse(submodel):
        raise Refusal("broken")

    model, inputs = layers(1, 4)
    devices = ["ORT:CANN", fake("F", refuse), A]
    with pytest.warns(PartitionerWarning) as said:
        partitioner.partition(model, devices).compile()
        partitioner.partition(model, devices, tolerance=1e-3, samples=[inputs])
        partitioner.partition(model, devices).verify()
    assert len(said) > 5 and {warning.filename for warning in said} == {__file__}
