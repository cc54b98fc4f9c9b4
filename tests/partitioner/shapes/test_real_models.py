"""Real models with open dimensions, on an emulated static device and on Qualcomm's simulator."""

import numpy as np
import pytest

from partitioner import OptionError, partition
from partitioner.verify.error import relative_error
from tests.models import model_path
from tests.oracle import layout, session, unsplit
from tests.shape_models import NPU
from tools.models import sample_inputs


def test_minilm_runs_on_qnn_for_each_length_with_no_option(qnn):
    path = model_path("minilm")
    compiled, programs = partition(path, [qnn, "CPU"]).compile(), []
    for length in (5, 17, 5):
        inputs = sample_inputs("minilm", length=length)
        assert relative_error(compiled(inputs)[:], unsplit(path, inputs)) <= 1e-2
        assert layout(compiled.plan) == [qnn]
        programs += compiled._session.programs
    assert programs[0] is programs[2] is not programs[1]


def test_200_mixed_calls_of_minilm_need_one_plan_for_each_combination_of_buckets():
    path, random, programs = model_path("minilm"), np.random.default_rng(0), set()
    buckets = {"sequence_length": [8, 16, 32], "batch_size": [1, 3]}
    compiled, whole = partition(path, [NPU, "ORT:CPU"], buckets=buckets).compile(), session(path)
    for _ in range(200):
        lengths = random.integers(2, random.integers(3, 34), (random.integers(1, 4), 1))
        mask = (np.arange(lengths.max()) < lengths).astype(np.int64)
        tokens = random.integers(1000, 30000, mask.shape) * mask
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
        assert relative_error(compiled(inputs)[:], whole.run(None, inputs)) <= 1e-5
        assert layout(compiled.plan) == ["NPU"]
        programs.update(compiled._session.programs)
    assert len(programs) == 6


def test_the_recogniser_takes_buckets_on_its_batch_and_not_on_its_width():
    path, devices = model_path("ppocr"), [NPU, "ORT:CPU"]
    with pytest.raises(OptionError, match=r"node 'Conv.1' \(Conv\) first mixes padding"):
        partition(path, devices, buckets={"x:3": [160, 320]})
    compiled, inputs = partition(path, devices, buckets={"x:0": [2, 4]}).compile(), sample_inputs("ppocr")
    assert relative_error(compiled(inputs)[:], unsplit(path, inputs)) <= 1e-4
    assert compiled.plan.types["x"].shape[0] == 2


def test_the_vocoder_of_piper_runs_on_qnn(qnn):
    """The text encoder is pinned, since half precision changes the durations that it predicts."""
    path, inputs = model_path("piper"), sample_inputs("piper", length=4)
    compiled = partition(
        path, [qnn, "ORT:CPU"], affinity={"/enc_p/*": "ORT:CPU", "/dp/*": "ORT:CPU"}
    ).compile()
    error = relative_error(compiled(inputs)[:], unsplit(path, inputs))
    assert error <= 5e-2
    assert {device for name, device in compiled.plan.affinity.items() if name.startswith("/dec/")} == {qnn}
