"""Saved plans."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import partitioner
from partitioner import Device, SavedPlanError
from partitioner.storage import manifest
from partitioner.verify.error import relative_error
from tests.oracle import CPUS, A, B, floats, layout, parse, unsplit
from tests.random_models import layers

FIXTURES = Path(__file__).with_name("version1")
MODEL, INPUTS = layers(3, 40)


@pytest.fixture
def folder(tmp_path):
    partitioner.partition(MODEL, CPUS, affinity={"?1": "ORT:CPU"}).save(tmp_path / "plan")
    return tmp_path / "plan"


def rewrite(folder, change):
    content = manifest.opened((folder / "plan.json").read_bytes())
    change(content)
    (folder / "plan.json").write_bytes(manifest.sealed(content))


def test_it_can_be_moved_explained_planned_again_and_saved_again(folder, tmp_path):
    moved = folder.rename(tmp_path / "déplacé ici")
    plan = partitioner.load(moved)
    assert plan == partitioner.partition(MODEL, CPUS, affinity={"?1": "ORT:CPU"})
    assert "the pin '?1'" in plan.explain("m1") and plan.verify(INPUTS).ok
    plan.save(moved)
    assert relative_error(partitioner.load(moved).compile()(INPUTS)[:], unsplit(MODEL, INPUTS)) < 1e-5


def test_its_submodels_are_ordinary_files(folder):
    value = INPUTS["x"]
    for step in json.loads((folder / "plan.json").read_text())["plans"][0]["steps"]:
        (value,) = unsplit(folder / step["model"], {step["inputs"][0]: value})
    assert relative_error([value], unsplit(MODEL, INPUTS)) < 1e-5


def test_defaults_constant_outputs_and_precision_survive(tmp_path):
    model = parse(
        "g (float[4] x, float[4] d) => (float[4] y, float[4] w, float[4] x) { a = Mul(x, d) y = Add(a, w) }",
        d=floats(4),
        w=floats(4, seed=1),
    )
    plan = partitioner.partition(model, [A, B], affinity={"y": "B"}, precision={"A": "fp16", "B": "fp16"})
    plan.save(tmp_path)
    loaded = partitioner.load(tmp_path)
    assert loaded == plan and loaded.types["a"].dtype == "float16"
    assert relative_error(loaded.compile()(floats(4))[:], plan.compile()(floats(4))[:]) == 0


def test_a_loaded_plan_falls_back_where_its_device_fails(fake, tmp_path):
    from tests.partitioner.test_placement import failing_on

    partitioner.partition(MODEL, [fake("F"), B]).save(tmp_path)
    fake("F", failing_on("t1"))
    with pytest.warns(partitioner.PartitionerWarning):
        compiled = partitioner.load(tmp_path).compile()
    assert layout(compiled.plan) == ["F", "B", "F"]
    assert relative_error(compiled(INPUTS)[:], unsplit(MODEL, INPUTS)) < 1e-5


def test_a_stand_in_gives_way_to_the_real_device(tmp_path, monkeypatch):
    import runtime

    def lacking(name, *arguments, really=runtime.open_backend, **more):
        if name == "OV:CPU":
            raise runtime.Unavailable("not here")
        return really(name, *arguments, **more)

    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(runtime, "open_backend", lacking)
        plan = partitioner.partition(MODEL, [Device("edge", "OV:CPU", stand_in="ORT:CPU")])
        plan.save(tmp_path)
    assert [each.devices[0].backend for each in (plan, partitioner.load(tmp_path))] == ["ORT:CPU", "OV:CPU"]


def test_saving_never_destroys_other_files(folder, tmp_path):
    plan = partitioner.partition(MODEL, [A])
    for name in ("notes.txt", "plan.json"):
        (other := tmp_path / f"has {name}").mkdir()
        (other / name).write_text("{}")
        for target in (other, other / name):
            with pytest.raises(SavedPlanError):
                plan.save(target)
        assert [path.read_text() for path in other.iterdir()] == ["{}"]
    (folder / "notes.txt").write_text("mine")
    plan.save(folder)
    assert (folder / "notes.txt").exists() and len(list(folder.glob("step-*"))) == 1


def test_any_damaged_or_missing_file_is_an_error(folder):
    for path in list(folder.iterdir()):
        whole = path.read_bytes()
        flipped = (
            whole[: len(whole) // 2] + bytes([whole[len(whole) // 2] ^ 1]) + whole[len(whole) // 2 + 1 :]
        )
        for content in (whole[:-9], flipped, None):
            path.unlink() if content is None else path.write_bytes(content)
            with pytest.raises(SavedPlanError):
                partitioner.load(folder)
        path.write_bytes(whole)


def test_a_newer_version_asks_for_an_upgrade(folder):
    path = folder / "plan.json"
    path.write_text(path.read_text().replace('"version": 1', '"version": 2', 1))
    with pytest.raises(SavedPlanError, match=r"version 2.*Upgrade"):
        partitioner.load(folder)


@pytest.mark.parametrize("name", ["../m.onnx", "/tmp/m.onnx", "a\\..\\..\\m.onnx"])
def test_a_path_that_leaves_the_folder(folder, name):
    rewrite(folder, lambda content: content["plans"][0]["steps"][0].update(model=name))
    with pytest.raises(SavedPlanError, match="not directly inside"):
        partitioner.load(folder)


def test_a_manifest_that_an_editor_has_saved_still_opens(folder):
    path = folder / "plan.json"
    path.write_bytes(
        json.dumps(json.loads(path.read_text()), indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert len(partitioner.load(folder).subgraphs) == 3


KILLED = """
import os, pathlib, signal, sys, partitioner
from tests.oracle import A, B
from tests.random_models import layers
left, replace = [int(sys.argv[2])], pathlib.Path.replace
def dying(self, target):
    left[0] -= 1
    if left[0] < 0:
        os.truncate(self, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = dying
model = layers(3, 40, seed=5)[0]
if sys.argv[3] == "save":
    partitioner.partition(model, [A, B], affinity={"t2": "B"}).save(sys.argv[1])
else:
    partitioner.partition(model, [A, B], affinity={"t2": "B"}, cache_dir=sys.argv[1]).compile()
"""


def killed(folder, files, doing):
    """Kill a process once it has finished so many files, with the next one torn."""
    assert (
        subprocess.run([sys.executable, "-c", KILLED, folder, str(files), doing]).returncode
        == -signal.SIGKILL
    )


@pytest.mark.parametrize("files", [0, 2, 4])
def test_killed_while_saving(folder, tmp_path, files):
    killed(folder, files, "save")
    assert relative_error(partitioner.load(folder).compile()(INPUTS)[:], unsplit(MODEL, INPUTS)) < 1e-5
    killed(tmp_path / "new", files, "save")
    with pytest.raises(SavedPlanError, match="not a saved plan"):
        partitioner.load(tmp_path / "new")
    partitioner.load(folder).save(tmp_path / "new")
    assert not list((tmp_path / "new").glob(".*"))


@pytest.mark.parametrize("files", [0, 1, 3])
def test_killed_while_writing_the_cache(tmp_path, files):
    killed(tmp_path, files, "cache")
    model, inputs = layers(3, 40, seed=5)
    compiled = partitioner.partition(model, [A, B], affinity={"t2": "B"}, cache_dir=tmp_path).compile()
    assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) < 1e-5


def test_version_1_of_an_onnx_plan_opens(tmp_path):
    """Loop 'y' doubles x and adds 1, n times, with its body split; then Relu."""
    plan = partitioner.load(shutil.copytree(FIXTURES / "onnx", tmp_path / "plan"))
    assert layout(plan) == ["OV:CPU", "ORT:CPU", "OV:CPU"] and "the pin 'plus'" in plan.explain("plus")
    assert plan.compile()({"x": np.float32([1, -3]), "n": 2})["out"].tolist() == [7, 0]


def test_version_1_of_an_exported_model_opens():
    """A running total of its inputs, negated."""
    compiled = partitioner.Core().import_model((FIXTURES / "exported.zip").read_bytes(), "HETERO:CPU")
    assert [compiled(np.float32([1, 2]))["negated"].tolist() for _ in range(2)] == [[-1, -2], [-2, -4]]
