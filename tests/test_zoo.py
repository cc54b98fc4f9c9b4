"""The zoo's cache, and the benchmark's counts on a model whose split is known."""

import numpy as np
import onnx
import onnx.parser
import pytest

import partitioner
from tools import models, zoo
from tools.benchmark.zoo import cells, measure
from tools.benchmark.zoo_sides import Ours, Theirs

SPLIT_BY_DET = """<ir_version: 8, opset_import: ["": 17]>
    g (float[N, 8, 8] x) => (float[N, 8, 8] y) <int64[2] axes = {1, 2}> {
        [square] a = MatMul(x, x)
        [det] d = Det(a)
        [widen] e = Unsqueeze(d, axes)
        [scale] y = Mul(x, e)
    }"""
SAMPLE = {"x": (np.eye(8) + np.random.default_rng(0).normal(0, 0.05, (4, 8, 8))).astype(np.float32)}


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Puts a small model in the place of every published one, with an empty cache."""
    path = tmp_path / "published.onnx"
    onnx.save(onnx.parser.parse_model(SPLIT_BY_DET), path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(models, "fetch", lambda name: path)
    monkeypatch.setattr(models, "sample_inputs", lambda name: SAMPLE)
    return path


def test_a_published_model_gets_fixed_shapes_and_is_made_once(published):
    (x,) = onnx.load(zoo.fetch("minilm")).graph.input
    assert [dim.dim_value for dim in x.type.tensor_type.shape.dim] == [4, 8, 8]
    published.unlink()
    np.testing.assert_array_equal(zoo.inputs("minilm")["x"], SAMPLE["x"])


def test_a_failure_leaves_nothing_in_the_cache(published):
    published.unlink()
    with pytest.raises(FileNotFoundError):
        zoo.fetch("minilm")
    assert list((models.cache_folder() / "zoo").iterdir()) == []


@pytest.mark.parametrize(("side", "device"), [(Ours, "ORT:QNN"), (Theirs, "ORT:QNN"), (Theirs, "ORT:WEBGPU")])
def test_both_sides_are_counted_alike(published, side, device):
    if device not in partitioner.available_devices():
        pytest.skip(f"{device} is not on this machine")
    built = side(zoo.fetch("minilm"), SAMPLE, device)
    built.build()
    split = built.split()
    assert (split["pieces"], split["left"]) == ((2, 3), {"Det": 1})
    matmul, det, mul = 2 * 4 * 8**3, 4 * 8**2, 4 * 8**2
    assert split["share"] == pytest.approx((matmul + mul) / (matmul + det + mul), abs=1e-3)
    assert built.errors()[0] < 2e-2


def test_a_failure_is_a_cell(tmp_path):
    (tmp_path / "broken.onnx").write_text("This is no model.")
    first, *rest = cells(measure(Theirs, tmp_path / "broken.onnx", SAMPLE, "ORT:CPU"))
    assert first.startswith("fails: ")
    assert not any(rest)
