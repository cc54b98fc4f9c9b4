"""The backend of docs/backends.md, installed with pip as a package of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import partitioner
from tests.oracle import B, check, floats, layout, parse

PAGE = (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
PROJECT, MODULE, PROGRAM, SHOWN = re.findall(r"```\w+\n(.*?)```", PAGE, re.S)


def install(folder, project, module):
    source, site = folder / "acme", folder / "site"
    source.mkdir()
    (source / "pyproject.toml").write_text(project)
    (source / "acme_backend.py").write_text(module)
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True, timeout=120)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("plugin"), PROJECT, MODULE)


def run(program, *sites):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sites))}
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_takes_nodes_and_brings_a_defect_and_a_rule(site, tmp_path):
    checks = f"""
import contextlib, dataclasses, io, pickle, acme_backend
from tests.oracle import floats, layout, relative_error, unsplit

def error(plan):
    return relative_error(plan.compile()(x)[:], unsplit(model, x))

x, folder = {{"x": floats(4, 4)}}, {str(tmp_path)!r}
assert layout(plan) == ["ACME:NPU", "ORT:CPU"] and plan.affinity["squash"] == "ACME:NPU"
plan.save(folder + "/plan")
cached = [partitioner.partition(model, "acme:npu, ort:cpu", cache_dir=folder + "/cache") for _ in range(2)]
for each in (plan, partitioner.load(folder + "/plan"), pickle.loads(pickle.dumps(plan)), *cached):
    assert each == plan and error(each) < 1e-5
assert cached[1]._driver.cache.hit
assert "ACME:NPU" in partitioner.available_devices()
assert layout(partitioner.partition(model, ["NPU", "CPU"]))[0] == "ACME:NPU"
with open(folder + "/m.onnx", "wb") as file:
    file.write(model.SerializeToString())
exact = {{"INFERENCE_PRECISION_HINT": "f32"}}
front = partitioner.compile_model(folder + "/m.onnx", "HETERO:ACME:NPU,CPU", exact)
assert front.get_property("EXECUTION_DEVICES") == ["ACME:NPU", "CPU"]
assert relative_error([front(x)[0]], unsplit(model, x)) < 1e-5

backend = acme_backend.AcmeBackend
backend.capabilities = dataclasses.replace(backend.capabilities, defects=(), rules=())
bare = partitioner.partition(model, ["ACME:NPU", "ORT:CPU"], cache_dir=folder + "/cache")
assert "of ACME:NPU" not in bare.explain("squash") and error(bare) > 1e-2
"""
    assert run(PROGRAM + checks, site) == SHOWN


def test_it_is_imported_only_when_named_and_a_wrong_name_is_an_error(site):
    program = """
import sys, partitioner, pytest
from tests.random_models import layers
partitioner.partition(layers(1, 4)[0], ["ORT:CPU"]).compile()
assert "acme_backend" not in sys.modules
with pytest.raises(partitioner.DeviceError, match="Unknown device 'ACME:NPV'. Did you mean 'ACME:NPU'"):
    partitioner.partition(layers(1, 4)[0], ["ACME:NPV", "CPU"])
print("done")
"""
    assert run(program, site) == "done\n"


def test_an_executable_may_have_slots(site, tmp_path):
    slotted = MODULE.replace(
        "class AcmeExecutable:\n", "class AcmeExecutable:\n    __slots__ = 'graph', 'weights'\n"
    )
    assert slotted != MODULE
    (tmp_path / "acme_backend.py").write_text(slotted)
    assert run(PROGRAM, tmp_path, site) == SHOWN


NO_DRIVER = """
import partitioner.backend
class AcmePlugin(partitioner.backend.Plugin):
    def devices(self, *arguments):
        raise OSError("libacme.so is missing")
    open = devices
"""


@pytest.mark.parametrize(
    "module", ["raise OSError('libacme.so is missing')", NO_DRIVER], ids=["import", "call"]
)
def test_a_broken_plugin_costs_only_its_own_devices(site, tmp_path, module):
    (tmp_path / "acme_backend.py").write_text(module)
    program = """
import partitioner, pytest
from tests.random_models import layers
with pytest.warns(partitioner.PartitionerWarning, match="'ACME:NPU' is not on this machine.*libacme.so"):
    plan = partitioner.partition(layers(1, 4)[0], ["ACME:NPU", "ORT:CPU"])
print(plan.subgraphs[0].device, "OV:CPU" in partitioner.available_devices())
"""
    assert run(program, tmp_path, site) == "ORT:CPU True\n"


@pytest.mark.parametrize("precision", [{}, {"F": "fp16"}])
def test_a_device_for_static_shapes_is_not_asked_about_open_ones(fake, precision):
    asked = []
    device = fake("F", on_query=asked.append, capabilities={"static_shapes": True})
    model, inputs = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"), {"x": floats(3)}
    plan = check(model, inputs, [device, B], 1e-2, precision=precision, specialize=False)
    assert layout(plan) == ["B"] and not asked
    assert layout(check(model, inputs, [device, B], 1e-2, precision=precision, shapes={"x": [3]})) == ["F"]
    with pytest.raises(partitioner.UnsupportedError, match="static shapes only\nFix the shapes"):
        partitioner.partition(model, [device], specialize=False)
