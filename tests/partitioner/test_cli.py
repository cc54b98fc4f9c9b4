"""The command."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from partitioner.frontends.cli import main
from partitioner.model.array_files import read_arrays
from partitioner.verify.error import relative_error
from tests.hostile import hostile_model
from tests.oracle import floats, parse, unsplit

MODEL = parse(
    "g (float[n,2,2] x) => (float[n] y) { a = MatMul(x, w) d = Det(a) y = Tanh(d) }", w=floats(2, 2)
)
BRANCHING = parse("""g (bool c, float[2] x) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] p) { p = Neg(x) }, else_branch = e () => (float[2] q) {
    q = Abs(x) }> }""")
X = floats(3, 2, 2)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, model in (("m", MODEL), ("if", BRANCHING), ("hostile", hostile_model())):
        onnx.save(model, f"{name}.onnx")
    np.save("x.npy", X)
    np.savez("in.npz", x=X)

    def command(line, code=0):
        got, (out, err) = main(line.split()), capsys.readouterr()
        assert got == code and "Traceback" not in err, err
        return err if code > 1 else out

    return command


def test_devices(run):
    assert "OV:CPU" in run("devices") and "ORT:CPU" in [
        each["name"] for each in json.loads(run("devices --json"))
    ]


def test_plan(run):
    assert "no conversion rule for Det" in run("plan m.onnx -d gpu,cpu --no-rewrite")
    found = json.loads(run("plan m.onnx -d CPU --pin op:Tanh=ORT:CPU --shape x=3,2,2 --json --no-rewrite"))
    assert [each["nodes"] for each in found["subgraphs"]] == [["a"], ["d", "y"]] and found["transfers"][0][
        "bytes"
    ] == 48


@pytest.mark.parametrize("flag", ["-i x.npy", "-i x=x.npy", "--input in.npz"])
def test_run_a_model_or_a_saved_plan(run, flag):
    run("plan m.onnx --save saved")
    for model in ("m.onnx", "saved"):
        run(f"run {model} {flag} -o out.npz")
        assert relative_error([read_arrays("out.npz")["y"]], unsplit(MODEL, {"x": X})) < 1e-5


def test_run_on_generated_inputs_with_a_trace(run, tmp_path):
    assert "generated inputs" in run("run m.onnx --repeat 2 --trace trace.json --no-rewrite")
    events = [e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [event["cat"] for event in events[:7]] == ["transfer", "subgraph"] * 3 + ["transfer"] and len(
        events
    ) == 14


def test_explain_dump_verify_and_bench(run, tmp_path):
    assert "OV:CPU   refuses" in run("explain m.onnx d --no-rewrite")
    assert "Det, 1 node on OV:CPU: 3 subgraphs would become 1" in run("explain m.onnx --no-rewrite")
    run("dump m.onnx here --run")
    run("dump m.onnx -o failed -d OV:CPU --no-rewrite", 5)
    assert (tmp_path / "here" / "report.html").exists() and (tmp_path / "failed" / "report.html").exists()
    assert run("verify m.onnx -i in.npz").startswith("OK")
    assert "MISMATCH" in run(
        "verify m.onnx -i in.npz -d ORT:CPU --precision ORT:CPU=fp16 --tolerance 1e-7", 1
    )
    assert (tmp_path / "culprit" / "culprit.onnx").exists()
    assert "OV:CPU cannot run it alone" in run("bench m.onnx --no-rewrite")


def test_rules_apply_unless_they_are_turned_off(run):
    assert "Rewritten for OV:CPU" in run("plan m.onnx --save saved") and "was rewritten" in run(
        "explain saved d"
    )
    assert run("plan m.onnx --no-rewrite").startswith("3 nodes in 3 subgraphs")
    assert "Drop --no-rewrite" in run("plan saved --no-rewrite", 2)


def test_tolerance_flags(run):
    assert "within the tolerance" in run("plan m.onnx --precision CPU=fp16 --tolerance 1e-5 --samples in.npz")


def test_branches_lower_and_convert(run):
    assert "depends on 'c'" in run("branches if.onnx")
    assert "was lowered" in run("lower if.onnx") and "No branches" in run("branches if.lowered.onnx")
    assert "converted to fp16" in run("convert m.onnx --keep op:Det --samples in.npz")
    assert relative_error(unsplit("m.fp16.onnx", {"x": X}), unsplit(MODEL, {"x": X})) < 1e-2


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("plan gone.onnx", 3, "gone.onnx"),
        ("plan x.npy", 3, "no ONNX model"),
        ("run .", 3, "not a saved plan"),
        ("plan m.onnx -d TPU", 4, "Unknown device"),
        ("plan m.onnx -d OV:CPU --no-rewrite", 5, "Add ORT:CPU"),
        ("plan m.onnx -d ORT:CPU --memory ORT:CPU=1", 5, "does not fit"),
        ("plan m.onnx --pin nope=CPU", 2, "matches no node"),
        ("plan m.onnx --pin nope", 2, "needs a name"),
        ("plan m.onnx --shape x=a,b", 2, "whole sizes"),
        ("plan m.onnx --wat", 2, "No such option"),
        ("run m.onnx -i m.onnx", 2, "plain arrays"),
        ("run m.onnx -i z=x.npy", 2, "no input 'z'"),
        ("run m.onnx -o m.onnx", 2, "Cannot write"),
        ("explain m.onnx dd", 2, "Did you mean 'd'"),
        ("convert m.onnx -o m.onnx", 2, "would replace"),
        ("adapt m.onnx", 2, "Name the device"),
        ("adapt m.xml -d CPU", 3, "Only ONNX models"),
        ("plan m.onnx --save .", 3, "not a saved plan"),
    ],
)
def test_a_mistake_gets_its_exit_code_and_no_traceback(run, line, code, words):
    assert words in run(line, code)


def test_pickles_are_never_loaded(run):
    np.save("objects.npy", np.array([{}], object))
    assert "plain arrays" in run("run m.onnx -i objects.npy", 2)


def test_names_cannot_steer_the_terminal(run):
    for line in (
        "run hostile.onnx -d ORT:CPU",
        "explain hostile.onnx 0 -d ORT:CPU",
        "plan hostile.onnx --json",
    ):
        assert run(line).replace("\n", "").isprintable()


def test_progress_shows_on_a_terminal_only(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    command = [sys.executable, "-m", "partitioner", "plan", tmp_path / "m.onnx"]
    assert subprocess.run(command, capture_output=True).stderr == b""
    ours, theirs = os.openpty()
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True
    )
    assert b"Reading the model" in os.read(ours, 65536)
