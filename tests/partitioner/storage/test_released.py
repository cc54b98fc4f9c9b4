"""What released versions stored still opens, and what is stored today keeps their form."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import partitioner
from partitioner.report import schema as dump_schema
from partitioner.storage import manifest
from tests.models import shared_file
from tests.oracle import CPUS, floats, relative_error, unsplit
from tests.random_models import layers

X = floats(1, 4)


def step_by_step(folder, inputs):
    """The oracle: each stored submodel on plain ONNX Runtime."""
    plan, values = json.loads((folder / "plan.json").read_text())["plans"][0], dict(inputs)
    for step in plan["steps"]:
        given = {name: values[name] for name in step["inputs"]}
        values.update(zip(step["outputs"], unsplit(folder / step["model"], given), strict=True))
    return [values[name] for name in plan["outputs"]]


def contains(new, old):
    """Whether `new` has all that `old` has. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], entry) for key, entry in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("branches", {"k": np.array(True)}),
        ("branches", {"k": np.array(False)}),
        ("dynamic", {}),
        ("half", {}),
    ],
)
def test_a_released_plan_opens_whole_and_runs(name, more, tmp_path):
    folder, inputs = shared_file(f"released/d64477a/{name}"), {"x": X, **more}
    plan = partitioner.load(folder)
    assert relative_error(plan.compile()(inputs)[:], step_by_step(folder, inputs)) < 1e-5
    assert plan.verify(inputs).ok and plan.dump(tmp_path / "dump").exists()
    plan.save(tmp_path / "again")
    assert partitioner.load(tmp_path / "again") == plan
    old, new = (manifest.opened((each / "plan.json").read_bytes()) for each in (folder, tmp_path / "again"))
    assert contains(new, old)


def test_a_released_export_keeps_its_state():
    compiled = partitioner.Core().import_model(
        shared_file("released/d64477a/stateful.export").read_bytes(), "HETERO"
    )
    assert [compiled(np.ones(2, np.float32))[0].tolist() for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]


def test_a_released_profile_plans_and_runs():
    model, inputs = layers(2, 4)
    compiled = partitioner.partition(model, [shared_file("released/d64477a/old.toml"), "CPU"]).compile()
    assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) < 1e-2


def test_a_manifest_that_breaks_the_schema_names_the_field(tmp_path):
    partitioner.partition(layers(1, 4)[0], CPUS).save(tmp_path)
    content = manifest.opened((tmp_path / "plan.json").read_bytes())
    content["plans"][0]["lower_bound"] = "one"
    (tmp_path / "plan.json").write_bytes(manifest.sealed(content))
    with pytest.raises(partitioner.SavedPlanError, match=r"plans\[0\]\.lower_bound"):
        partitioner.load(tmp_path)


def test_a_dump_of_version_1_fits_the_schema_and_todays_has_the_same_content(tmp_path):
    """The stored dump was written by the first release, which had no rules, for the same call."""
    model, inputs = layers(3, 8)
    devices = [partitioner.Device("A", "ORT:CPU", exclude_ops=["Tanh"]), "ORT:CPU"]
    partitioner.partition(model, devices, affinity={"m2": "ORT:CPU"}, rewrite=False).dump(tmp_path, inputs)
    stored = (Path(__file__).with_name("version1") / "dump.json").read_text()
    old, new = json.loads(stored), json.loads((tmp_path / "dump.json").read_text())
    msgspec.convert(old, dump_schema.Dump, strict=False)

    def without_measurements(value):
        if isinstance(value, dict):
            return {key: without_measurements(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [without_measurements(entry) for entry in value]
        return float if isinstance(value, float) else value

    assert contains(without_measurements(new), without_measurements(old))
