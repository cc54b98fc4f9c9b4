"""`take_over_sessions` and `partitioner exec`, on code that knows only ONNX Runtime."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession

import partitioner
from partitioner import Device, take_over_sessions
from partitioner.frontends.cli import main
from tests.oracle import floats, layout, parse, unsplit

MODEL = parse("g (float[n] x) => (float[n] y) { a = Relu(x) y = Sin(a) }")
BYTES, FEED = MODEL.SerializeToString(), {"x": floats(3)}
(EXPECTED,) = unsplit(MODEL, FEED)
NPU = Device("NPU", "ORT:CPU", static_shapes=True)


class Doubling(InferenceSession):
    """A library's subclass, which was defined before any takeover."""

    def __init__(self, model):
        super().__init__(model, providers=["CPUExecutionProvider"])
        self.model = model

    def run(self, names, feed):
        return [super().run(names, feed)[0] + InferenceSession.run(self, names, feed)[0]]

    def __getstate__(self):
        return {"model": self.model}

    def __setstate__(self, state):
        self.__init__(state["model"])


def test_sessions_are_ours_however_the_class_was_imported_and_only_within_the_block():
    seen = []
    with take_over_sessions([NPU, "ORT:CPU"], on_session=seen.append), ThreadPoolExecutor(2) as pool:
        sessions = [ort.InferenceSession(path_or_bytes=BYTES), *pool.map(InferenceSession, [BYTES] * 4)]
        np.testing.assert_allclose(sessions[0].run(None, FEED)[0], EXPECTED)
        partitioner.partition(MODEL, "ORT:CPU").compile()
        assert layout(partitioner.InferenceSession(BYTES).plan) == ["ORT:CPU"]
    assert set(seen) == set(sessions)
    for session in sessions:
        assert isinstance(session, InferenceSession) and isinstance(session, partitioner.InferenceSession)
        session.set_providers(["CPUExecutionProvider"])
        np.testing.assert_allclose(session.run(None, FEED)[0], EXPECTED)
        assert layout(session.plan) == ["NPU"]
    assert type(InferenceSession(BYTES)) is InferenceSession


def test_a_subclass_keeps_its_methods_and_can_be_pickled():
    with take_over_sessions("OV:CPU"):
        session = Doubling(BYTES)
        for each in (session, pickle.loads(pickle.dumps(session)), copy.copy(session)):
            assert isinstance(each, Doubling) and layout(each.plan) == ["OV:CPU"]
            np.testing.assert_allclose(each.run(None, FEED)[0], 2 * EXPECTED, atol=1e-6)
    assert type(Doubling(BYTES)) is Doubling


def test_the_latest_block_that_wants_a_model_plans_it(tmp_path):
    onnx.save(MODEL, path := tmp_path / "detector.onnx")
    with take_over_sessions("OV:CPU", only="det*"):
        assert type(InferenceSession(BYTES)) is InferenceSession
        with pytest.raises(ZeroDivisionError), take_over_sessions():
            assert layout(InferenceSession(path).plan) == ["ORT:CPU"]
            raise ZeroDivisionError
        assert layout(InferenceSession(path).plan) == ["OV:CPU"]


def test_mistakes_are_raised_before_the_block():
    with (
        pytest.raises(partitioner.OptionError, match="Did you mean 'strict'"),
        take_over_sessions(strikt=True),
    ):
        pytest.fail("The block ran.")
    with pytest.raises(partitioner.DeviceError, match="Unknown device"), take_over_sessions("CPUU"):
        pytest.fail("The block ran.")


PROGRAM = """
import sys, threading
import numpy as np
from onnxruntime import InferenceSession
import sibling

session = InferenceSession("model.onnx", providers=["CPUExecutionProvider"])

def later():
    threading.main_thread().join()
    show = lambda results, *_: print(results[0], session.get_providers())
    session.run_async(None, {"x": np.float32([-1])}, show, None)
    try:
        InferenceSession("absent.onnx")
    except RuntimeError:  # ONNX Runtime's own error is none.
        print("still taken over")

print(__name__, sys.argv[1:])
threading.Thread(target=later).start()
sys.exit(42)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    onnx.save(MODEL, tmp_path / "model.onnx")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sibling.py").write_text("")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def executed(*words):
    environment = {**os.environ, "PYTHONPATH": str(Path(partitioner.__file__).parents[1])}
    command = [sys.executable, "-m", "partitioner", "exec", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]], ids=["script", "module"])
def test_exec_passes_the_arguments_and_the_exit_code_through(folder, program):
    own = ["-d", "mine", "--help", "--ray", "--", "-m"]
    done = executed("-d", "OV:CPU,ORT:CPU", "--pin", "y=ORT:CPU", "--show-plans", *program, *own)
    assert done.stdout.splitlines() == [
        f"__main__ {own}",
        "[0.] ['OV:CPU', 'CPUExecutionProvider']",
        "still taken over",
    ]
    assert "model.onnx: 2 nodes in 2 subgraphs" in done.stderr
    assert done.returncode == 42


def test_exec_leaves_an_exception_to_python_and_says_if_it_had_nothing_to_do(folder):
    (folder / "failing.py").write_text("open('absent')")
    done = executed("failing.py")
    assert done.returncode == 1
    assert "FileNotFoundError" in done.stderr and "opened no ONNX Runtime session" in done.stderr


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["absent.py"], 7, "absent.py"),
        (["-m", "absent"], 2, "no module 'absent'"),
        (["-d", "CPUU", "program.py"], 4, "Unknown device"),
        (["rival/program.py"], 2, "has a package of that name"),
    ],
)
def test_exec_starts_no_program_that_cannot_work(folder, capsys, words, code, said):
    (folder / "rival").mkdir()
    for name in ("program.py", "runtime.py"):
        (folder / "rival" / name).write_text("")
    assert main(["exec", *words]) == code
    assert said in capsys.readouterr().err
