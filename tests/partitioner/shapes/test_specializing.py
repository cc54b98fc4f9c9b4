"""A model with open dimensions is planned and compiled for the shapes that its calls bring."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import partitioner
from partitioner import (
    CompileError,
    Device,
    InputError,
    OptionError,
    PartitionerWarning,
    UnsupportedError,
    partition,
)
from partitioner.backend import Refusal
from partitioner.core.shapes import ShapeOptions
from partitioner.shapes.shelf import Failed, Shelf
from partitioner.verify.error import relative_error
from runtime.onnx_model import extent, is_external
from tests.faults import off_by
from tests.oracle import floats, layout, parse, unsplit
from tests.shape_models import NPU, dense, encoder, in_format, sentences


def is_right(compiled, model, inputs):
    return relative_error(compiled(inputs)[:], unsplit(model, inputs)) <= 1e-5


def rows(number, width=4):
    return {"x": floats(number, width)}


def finish_background():
    for thread in threading.enumerate():
        if thread.name == "partitioner-compile":
            thread.join()


@pytest.mark.parametrize("native", [False, True])
def test_each_call_runs_on_the_static_device_and_its_plan_is_shown(native):
    plan = partition(*in_format(encoder(), native))
    assert "NPU takes static shapes only, so the model will be planned and compiled for each" in str(plan)
    compiled = plan.compile()
    assert compiled.plan is plan
    for length in (5, 17, 5):
        assert is_right(compiled, encoder(), sentences(2, length))
        assert layout(compiled.plan) == ["NPU"] and compiled.plan.types["ids"].shape == (2, length)
    assert compiled.plan is compiled.plan and "NPU" in compiled.plan.explain("weights")


def test_a_known_shape_compiles_nothing_and_a_new_one_asks_only_about_refused_nodes(fake):
    compiles, asked = [], []

    def on_query(submodel):
        asked.extend(ops := [node.op_type for node in submodel.model.graph.node])
        if "Tanh" in ops:
            raise Refusal("no Tanh", ["y"])

    device = fake("F", compiles.append, on_query, static_shapes=True)
    compiled = partition(dense(), [device, "ORT:CPU"], rewrite=False).compile()
    compiled(rows(5))
    assert "MatMul" in asked and len(compiles) == 1
    asked.clear()
    compiled(rows(17))
    assert "Tanh" in asked and len(compiles) == 2 and layout(compiled.plan) == ["F", "ORT:CPU"]
    assert asked.count("MatMul") <= 1  # It may be shown once, as a neighbour of the Tanh.
    asked.clear()
    assert is_right(compiled, dense(), rows(5)) and len(compiles) == 2 and not asked


def test_a_node_that_is_refused_for_one_shape_only_moves_for_that_shape_only(fake):
    def limit(submodel):
        if "Tanh" in [n.op_type for n in submodel.model.graph.node] and submodel.inputs[0].type.shape[0] > 8:
            raise Refusal("too many rows", ["y"])

    device = fake("F", limit, limit, static_shapes=True)
    compiled = partition(dense(), [device, "ORT:CPU"], strict=True, rewrite=False).compile()
    for number, devices in ((2, ["F"]), (9, ["F", "ORT:CPU"]), (3, ["F"]), (10, ["F", "ORT:CPU"])):
        assert is_right(compiled, dense(), rows(number)) and layout(compiled.plan) == devices
    assert "too many rows" in compiled.plan.explain("y")


@pytest.mark.filterwarnings("ignore:The shapes change often")
def test_the_shape_that_was_used_longest_ago_is_dropped_and_freed(fake):
    shapes = []
    device = fake("F", lambda submodel: shapes.append(submodel.inputs[0].type.shape[0]), static_shapes=True)
    compiled = partition(dense(), [device, "ORT:CPU"], max_shapes=2).compile()
    compiled(rows(2))
    first = weakref.ref(compiled._session.programs[0])
    for number in (1, 3, 1, 2, 1, 3):
        compiled(rows(number))
    gc.collect()
    assert shapes == [2, 1, 3, 2, 3] and first() is None


def test_all_shapes_read_the_weights_from_one_file(fake):
    places = set()
    device = fake(
        "F",
        lambda submodel: places.update(
            is_external(t) and extent(t) for t in submodel.model.graph.initializer
        ),
        static_shapes=True,
    )
    compiled = partition(dense(64), [device, "ORT:CPU"]).compile()
    assert all(is_right(compiled, dense(64), rows(number, 64)) for number in (1, 2, 3))
    assert len(places) == 1 and False not in places


@pytest.mark.filterwarnings("ignore:The shapes change often")
def test_the_cache_keeps_a_bounded_number_of_shapes_for_the_next_process(fake, tmp_path):
    compiles = []
    devices = [fake("F", compiles.append, static_shapes=True), "ORT:CPU"]
    compiled = partition(dense(), devices, max_shapes=2, cache_dir=tmp_path).compile()
    for number in (1, 2, 3, 4):
        compiled(rows(number))
    assert len(list(tmp_path.glob("shapes-*/0/*"))) == 2
    compiles.clear()
    compiled = partition(dense(), devices, max_shapes=2, cache_dir=tmp_path).compile()
    assert is_right(compiled, dense(), rows(3)) and is_right(compiled, dense(), rows(4)) and not compiles
    assert is_right(compiled, dense(), rows(1)) and len(compiles) == 1


def test_a_warning_names_the_dimension_that_changes_often_and_comes_once():
    compiled = partition(encoder(), [NPU, "ORT:CPU"]).compile()
    with pytest.warns(PartitionerWarning, match="9 of the last 9 calls.*Buckets on 'length' would") as caught:
        for length in range(1, 13):
            compiled(sentences(2, length))
    assert len(caught) == 1


def test_shapes_that_change_seldom_give_no_warning():
    compiled = partition(dense(), [NPU, "ORT:CPU"], max_shapes=2).compile()
    with warnings.catch_warnings(action="error"):
        assert all(is_right(compiled, dense(), rows(1 + call // 10)) for call in range(50))


def test_nothing_is_specialised_unless_a_device_needs_it_or_the_user_asks():
    for devices, arguments, expected in (
        (["ORT:CPU"], {}, ("rows", 4)),
        (["ORT:CPU", NPU], {}, ("rows", 4)),
        ([NPU, "ORT:CPU"], {"specialize": False}, ("rows", 4)),
        ([NPU, "ORT:CPU"], {"affinity": {"*": "ORT:CPU"}}, ("rows", 4)),
        (["ORT:CPU"], {"specialize": True}, (3, 4)),
        (["ORT:CPU", NPU], {"affinity": {"m": "NPU"}}, (3, 4)),
    ):
        compiled = partition(dense(), devices, **arguments).compile()
        assert is_right(compiled, dense(), rows(3)) and compiled.plan.types["x"].shape == expected


@pytest.mark.parametrize(
    ("devices", "arguments", "words"),
    [
        (["ORT:CPU"], {"background": True}, "no device needs static shapes. So background has no effect"),
        (["ORT:CPU", NPU], {"max_shapes": 2}, "keep no node off a device. So max_shapes has no effect"),
        ([NPU], {"specialize": True, "shapes": {"rows": 2}}, "shapes are fixed. So specialize has no effect"),
    ],
)
def test_an_option_without_effect_is_noted(devices, arguments, words):
    assert any(words in note for note in partition(dense(), devices, **arguments).notes)


def test_a_device_that_takes_a_node_once_it_is_rewritten_still_runs_the_general_plan():
    model = parse("g (float[rows, 4] x) => (float[rows, 4] y) { y = Mish(x) }")
    devices = [NPU, Device("Host", "ORT:CPU", exclude_ops=["Mish"])]
    compiled = partition(model, devices, buckets={"rows": [4]}).compile()
    with pytest.warns(PartitionerWarning, match="beyond the largest bucket"):
        assert is_right(compiled, model, rows(9)) and layout(compiled.plan) == ["Host"]


def test_a_static_device_alone_is_enough(tmp_path):
    plan = partition(encoder(), [NPU])
    plan.save(tmp_path)
    for each in (plan, partitioner.load(tmp_path)):
        assert is_right(each.compile(), encoder(), sentences(1, 3))
    with pytest.raises(OptionError, match="background needs a device"):
        partition(encoder(), [NPU], background=True)
    lacking = Device("NPU", "ORT:CPU", static_shapes=True, exclude_ops=["MatMul"])
    with pytest.raises(UnsupportedError, match="excludes MatMul"):
        partition(dense(), [lacking], rewrite=False).compile()(rows(2))


def test_calls_run_on_the_next_device_while_a_shape_compiles_in_the_background(fake):
    may_finish = threading.Event()
    device = fake("F", lambda submodel: may_finish.wait(60), static_shapes=True)
    compiled = partition(dense(), [device, "ORT:CPU"], background=True).compile()
    for number in (3, 3, 4):
        assert is_right(compiled, dense(), rows(number)) and layout(compiled.plan) == ["ORT:CPU"]
    may_finish.set()
    finish_background()
    for number in (3, 4):
        assert is_right(compiled, dense(), rows(number)) and layout(compiled.plan) == ["F"]


@pytest.mark.parametrize("background", [False, True])
def test_a_shape_that_cannot_be_compiled_is_never_a_silent_fallback(fake, background):
    def no_memory(submodel):
        raise Refusal("it is full", out_of_memory=True)

    devices = [fake("F", no_memory, static_shapes=True), "ORT:CPU"]
    compiled = partition(dense(), devices, strict=True, background=background).compile()
    with pytest.raises(CompileError, match="F ran out of memory"):
        compiled(rows(3))
        finish_background()
        compiled(rows(3))
    compiled = partition(dense(), devices, background=background).compile()
    with pytest.warns(PartitionerWarning, match="F ran out of memory"):
        compiled(rows(3))
        finish_background()
    assert is_right(compiled, dense(), rows(3))


def test_inputs_that_the_model_cannot_take_are_an_error_and_leave_the_session_usable():
    model = parse("g (float[a] x, float[b] z) => (float[a] y) { y = Add(x, z) }")
    compiled = partition(model, [NPU, "ORT:CPU"]).compile()
    with pytest.raises(partitioner.PartitionerError, match="'y'"), warnings.catch_warnings(action="ignore"):
        compiled({"x": floats(3), "z": floats(4)})
    assert is_right(compiled, model, {"x": floats(3), "z": floats(3)})


def test_threads_and_map_compile_each_shape_once(fake):
    compiles = []
    devices = [fake("F", compiles.append, static_shapes=True), "ORT:CPU"]
    compiled = partition(encoder(), devices, affinity={"weights": "ORT:CPU"}).compile()
    items = [sentences(1, 2 + seed % 6, seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        threaded = list(pool.map(compiled, items[:3] * 10))
    results = [*threaded, *compiled.map(items)]
    expected = [unsplit(encoder(), item) for item in items[:3] * 10 + items]
    assert relative_error([result[:] for result in results], expected) <= 1e-5
    assert len(compiles) == 6 * layout(compiled.plan).count("F")


@pytest.mark.filterwarnings("ignore:The shapes change often")
def test_a_call_survives_the_dropping_of_its_shape_by_another_thread():
    compiled = partition(dense(), [NPU, "ORT:CPU"], max_shapes=1).compile()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda call: is_right(compiled, dense(), rows(1 + call % 5)), range(40)))


def test_a_shelf_makes_room_while_another_thread_drops_a_failure():
    shelf = Shelf(ShapeOptions(max_shapes=2))

    class Meddler:
        @property
        def used(self):
            shelf.phases.pop(("failed",), None)
            return 2

    shelf.phases |= {("kept",): Meddler(), ("failed",): Failed(ValueError(), used=1)}
    shelf.make_room()
    assert list(shelf.phases) == [("kept",)]


def test_the_plan_of_a_call_still_serves_every_shape(tmp_path):
    compiled = partition(encoder(), [NPU, "ORT:CPU"]).compile()
    compiled(sentences(1, 5))
    plan = compiled.plan
    plan.save(tmp_path / "plan")
    for each in (plan, partitioner.load(tmp_path / "plan"), pickle.loads(pickle.dumps(plan))):
        again = each.compile()
        assert is_right(again, encoder(), sentences(2, 9)) and layout(again.plan) == ["NPU"]
    assert plan.verify().ok and plan.verify(sentences(3, 4)).ok
    assert "[1,5,8]" in plan.dump(tmp_path / "dump").with_name("dump.json").read_text().replace(
        " ", ""
    ).replace("\n", "")


def test_verify_and_a_tolerance_find_a_fault_of_the_static_device(fake):
    devices = [fake("F", off_by(1.5, "m"), static_shapes=True), "ORT:CPU"]
    report = partition(dense(), devices).verify(rows(3))
    assert not report.ok and (report.culprit, report.fault.device) == ("m", "F")
    compiled = partition(dense(), devices, tolerance=1e-3, samples=[rows(3)], rewrite=False).compile()
    for number in (3, 7):
        assert is_right(compiled, dense(), rows(number)) and compiled.plan.affinity == {
            "m": "ORT:CPU",
            "y": "F",
        }


def test_defaults_empty_inputs_and_unknown_ranks_are_specialised_too():
    model = parse("g (float[] x, float[n] shift) => (float[] y) { y = Add(x, shift) }", shift=np.float32([1]))
    compiled = partition(model, [NPU, "ORT:CPU"]).compile()
    for inputs in ({"x": floats(2)}, {"x": floats(0, 3)}, {"x": floats(2, 3), "shift": floats(3)}):
        assert is_right(compiled, model, inputs) and set(layout(compiled.plan)) == {"NPU"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"specialize": "always"}, "Give True or False"),
        ({"max_shapes": 0}, "1 or more"),
        ({"specialize": False, "background": True}, "have no effect"),
    ],
)
def test_wrong_options_are_named(arguments, words):
    with pytest.raises(OptionError, match=words):
        partition(dense(), [NPU, "ORT:CPU"], **arguments)


def test_inputs_are_checked_before_anything_is_planned():
    with pytest.raises(InputError, match="got the shape"):
        partition(dense(), [NPU, "ORT:CPU"]).compile()(rows(2, 5))


FORKING = """
import os, sys, numpy, partitioner
from tests.shape_models import NPU, dense
compiled = partitioner.partition(dense(64), [NPU, "ORT:CPU"]).compile()
compiled(numpy.ones((1, 64), "float32"))
if child := os.fork():
    os.waitpid(child, 0)
    print(compiled(numpy.ones((2, 64), "float32"))[0].shape)
else:
    import weakref
    weakref.finalize._exitfunc()  # This is what runs at a normal exit.
    os._exit(0)"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_that_ends_leaves_the_shared_weights():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=120)
    assert done.stdout == "(2, 64)\n", done.stderr
