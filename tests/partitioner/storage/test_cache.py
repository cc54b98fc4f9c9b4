"""The cache: no false hit, no false miss, and never a wrong result."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import partitioner
from partitioner import Device, PartitionerWarning
from partitioner.verify.error import relative_error
from tests.control_models import every_path, random_control_model
from tests.oracle import CPUS, A, B, cache_of, check, floats, parse, unsplit
from tests.random_models import layers

MODEL, INPUTS = layers(3, 40)
PINS = {"?1": "ORT:CPU"}
START = """
import sys, partitioner
from runtime.backends.ort.backend import OrtBackend
from runtime.backends.ov.backend import OvBackend
from tests.oracle import CPUS, check
from tests.random_models import layers
if sys.argv[2] == "warm":
    OrtBackend.query = OvBackend.query = OrtBackend.compile = OvBackend.compile = None
check(*layers(3, 40), CPUS, affinity={"?1": "ORT:CPU"}, cache_dir=sys.argv[1])
"""


def start(folder, state, seed):
    command = [sys.executable, "-W", "error::UserWarning", "-c", START, folder, state]
    return subprocess.Popen(command, env={**os.environ, "PYTHONHASHSEED": str(seed)})


def test_two_processes_fill_one_folder_and_a_third_neither_probes_nor_compiles(tmp_path):
    assert [process.wait() for process in [start(tmp_path, "cold", seed) for seed in (1, 2)]] == [0, 0]
    assert start(tmp_path, "warm", 3).wait() == 0


def test_models_that_differ_in_one_thing_do_not_share_an_entry(tmp_path):
    def model(seed):
        return parse(
            "g (float[n,4] x, float c) => (float[n,4] y) { a = MatMul(x, w) y = Mul(a, c) }",
            w=floats(4, 4, seed=seed),
        )

    variants = [
        (0, 2, {}),
        (1, 2, {}),
        (0, 2, {"shapes": {"x": [2, 4]}}),
        (0, 3, {"shapes": {"x": [3, 4]}}),
        (0, 2, {"constants": {"c": 3}}),
        (0, 2, {"precision": {"A": "fp16"}, "bound": 1e-2}),
        (0, 2, {"affinity": {"y": "B"}}),
        (0, 2, {"strategy": "connected"}),
        (0, 2, {"devices": [B, A]}),
        (0, 2, {"devices": [Device("A", "ORT:CPU", exclude_ops=["Mul"]), B]}),
        (0, 2, {"devices": [Device("A", "ORT:CPU", options={"intra_op_num_threads": 1}), B]}),
    ]
    for hit in (False, True):
        for seed, rows, arguments in variants:
            inputs = {"x": floats(rows, 4), "c": floats(1).reshape(()) * 0 + 3}
            inputs["c"] = inputs["c"][...]
            plan = check(model(seed), inputs, cache_dir=tmp_path, **arguments)
            assert cache_of(plan).hit == hit and plan == check(model(seed), inputs, **arguments)


def test_external_weights_count_by_content_not_by_place(tmp_path):
    hits = []
    for name, seed in (("a", 0), ("b", 0), ("a", 1)):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "w").unlink(missing_ok=True)
        onnx.save(
            layers(1, 64, seed=seed)[0], tmp_path / name / "m.onnx", save_as_external_data=True, location="w"
        )
        hits.append(
            cache_of(
                check(tmp_path / name / "m.onnx", {"x": floats(1, 64)}, CPUS, cache_dir=tmp_path / "c")
            ).hit
        )
    assert hits == [False, True, False]


def test_another_model_reuses_the_answers(fake, tmp_path):
    asked = []
    for seed in (0, 1):
        partitioner.partition(
            layers(2, 40, seed=seed)[0], [fake("F", on_query=asked.append)], cache_dir=tmp_path
        )
    assert len(asked) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"x" + data[1:]]
)
def test_a_damaged_entry_costs_a_warning_and_is_mended(damage, tmp_path, recwarn):
    check(MODEL, INPUTS, CPUS, affinity=PINS, cache_dir=tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(PartitionerWarning, match="damaged"):
        check(MODEL, INPUTS, CPUS, affinity=PINS, cache_dir=tmp_path)
    assert not cache_of(check(MODEL, INPUTS, CPUS, affinity=PINS, cache_dir=tmp_path)).compiled_any
    assert not recwarn


def test_a_full_disk_or_no_folder_costs_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.warns(PartitionerWarning, match="cannot be written"):
        check(MODEL, INPUTS, CPUS, cache_dir=tmp_path / "file")

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "replace", full)
    with pytest.warns(PartitionerWarning, match="No space left"):
        check(MODEL, INPUTS, CPUS, cache_dir=tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_qnn_loads_its_context_in_place_of_compiling(qnn, tmp_path):
    plans = [
        check(MODEL, INPUTS, [qnn, "ORT:CPU"], 2e-2, affinity=PINS, cache_dir=tmp_path) for _ in range(2)
    ]
    assert [cache_of(plan).compiled_any for plan in plans] == [True, False]


@pytest.mark.parametrize("seed", range(6))
def test_lowered_and_driven_control_flow_is_recalled_and_saved(seed, tmp_path):
    model, devices = (
        random_control_model(seed),
        [Device("A", "ORT:CPU", exclude_ops=["If", "Loop", "Scan"]), B],
    )
    cold, warm = (partitioner.partition(model, devices, cache_dir=tmp_path / "cache") for _ in range(2))
    cold.compile()
    warm.save(tmp_path / "plan")
    loaded = partitioner.load(tmp_path / "plan")
    assert cache_of(warm).hit and cold == warm == loaded
    for compiled in (warm.compile(), loaded.compile()):
        for inputs in list(every_path())[::5]:
            assert relative_error(compiled(inputs)[:], unsplit(model, inputs)) < 1e-4
