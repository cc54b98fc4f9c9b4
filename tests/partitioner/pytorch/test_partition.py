"""`partition()` takes modules and exported programs. Eager PyTorch is the oracle."""

import gc
import tempfile

import numpy as np
import onnx.parser
import pytest

import partitioner
from partitioner import InputError, ModelError, PartitionerWarning
from runtime.executor.program import Program
from tests.torch_models import NPU, Net, close, nodes_on, torch

pytestmark = pytest.mark.filterwarnings("error::partitioner.PartitionerWarning")


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def split():
    model, samples = Net(), [torch.randn(1, 4), torch.randn(3, 4)]
    pins = {"encoder.layer.1.*": "OV:CPU"}
    return model, partitioner.partition(model, [NPU, "OV:CPU"], samples=samples, affinity=pins)


def test_a_module_is_pinned_and_explained_by_its_paths_and_runs_for_any_batch(split):
    model, plan = split
    compiled = plan.compile()
    for batch in (1, 5):
        x = torch.randn(batch, 4)
        close(compiled(x)["output"], model(x))
    own = ("dense.Gemm", "act.Tanh", "Add")
    assert nodes_on("NPU", compiled.plan) == {f"encoder.layer.0.{name}" for name in own}
    assert nodes_on("OV:CPU", compiled.plan) == {f"encoder.layer.1.{name}" for name in own}
    assert "encoder.layer.1.*" in compiled.plan.explain("encoder.layer.1.dense.Gemm")


def test_tensors_pass_in_and_out_without_a_copy(split, monkeypatch):
    seen, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *given: seen.append((given[1], run(*given))) or seen[-1][1])
    x = torch.randn(2, 4)
    y = split[1].compile()({"x": x})[0]
    (taken,), (made,) = seen[-1]
    assert (taken.ctypes.data, made.ctypes.data) == (x.data_ptr(), y.data_ptr())


def test_a_saved_plan_answers_each_item_in_its_own_kind(split, tmp_path):
    model, plan = split
    plan.save(tmp_path / "plan")
    x = torch.randn(4, 2).T
    tensor, array = (r[0] for r in partitioner.load(tmp_path / "plan").compile().map([x, x.numpy()]))
    close(tensor, model(x))
    assert isinstance(array, np.ndarray)


def test_inputs_that_a_plan_cannot_take_are_refused(split):
    compiled, x = split[1].compile(), torch.randn(2, 4, requires_grad=True)
    close(compiled(x)[0], split[0](x))
    with torch.enable_grad(), pytest.raises(InputError, match="'x' requires a gradient"):
        compiled(x)
    with pytest.raises(InputError, match="on meta"):
        compiled(x.to("meta"))
    with pytest.raises(InputError, match=r"got bfloat16. Convert it with to\(\)"):
        compiled(x.bfloat16())


def test_an_onnx_model_takes_tensors_and_still_returns_arrays():
    text = '<ir_version: 10, opset_import: ["": 21]> g (bfloat16[2] x) => (float[2] y) {y = Cast<to = 1>(x)}'
    compiled = partitioner.partition(onnx.parser.parse_model(text), "ORT:CPU").compile()
    y = compiled(torch.tensor([1.5, -2], dtype=torch.bfloat16))["y"]
    assert isinstance(y, np.ndarray) and y.tolist() == [1.5, -2]


class Vision(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(8, 32, 3), torch.nn.BatchNorm2d(32)
        self.norm.running_var += 1
        self.calls, self.seen = 0, []

    def forward(self, image, *, scale, extras):
        self.calls += 1
        self.seen.append(scale)
        y = self.norm(self.conv(image)) * scale + extras["shift"]
        return {"map": y, "nothing": None, "pair": (y, image), "half": image.bfloat16()}


def test_arguments_and_results_keep_their_names_and_the_module_is_not_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, image, shift = Vision().eval(), torch.randn(1, 8, 5, 5), torch.randn(1)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    sample = {"extras": {"shift": shift}, "scale": 2.0, "image": image}
    compiled = partitioner.partition(model, "ORT:CPU", samples=sample).compile()
    assert (model.calls, model.seen) == (0, [])
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    y = model(**sample)["map"]
    model.conv.weight.zero_()
    gc.collect()
    result = compiled({"image": image, "extras_shift": shift})
    close(dict(result), {"map": y, "pair.0": y, "pair.1": image, "half": image.bfloat16()})
    assert "conv.Conv" in compiled.plan.placements
    assert list(tmp_path.glob("partitioner-*/*.data"))
    del compiled
    gc.collect()
    assert not list(tmp_path.glob("partitioner-*"))


def test_an_exported_program_keeps_its_open_dimensions_and_is_not_changed():
    model, x = Net(), torch.randn(7, 4)
    program = torch.export.export(model, (x[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    before = str(program)
    plan = partitioner.partition(program, [NPU, "ORT:CPU"], samples=x, buckets={"x:0": [8]})
    close(plan.compile()(x)[0], model(x))
    assert str(program) == before


class BySize(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] > 4 else x - 1


def test_a_path_that_depends_on_a_size_is_reported():
    with pytest.raises(ModelError, match="another path for the sizes of sample 0"):
        partitioner.partition(BySize(), samples=[torch.ones(2), torch.ones(6)])
    with pytest.warns(PartitionerWarning, match="assumes .*x:0 <= 4"):
        partitioner.partition(BySize(), samples=[torch.ones(2), torch.ones(3)])


class ByValue(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("model", "samples", "error", "words"),
    [
        (Net(), None, InputError, "Give some, with samples="),
        (Net(), {"y": torch.ones(4)}, InputError, "does not fit Net.forward"),
        (Net(), [torch.ones(4), torch.ones(1, 4)], InputError, "Sample 1 differs"),
        (torch.nn.Dropout(), torch.ones(4), ModelError, r"Call eval\(\)"),
        (torch.nn.BatchNorm1d(4), torch.ones(2, 4), ModelError, r"Call eval\(\)"),
        (torch.nn.ReLU(inplace=True), torch.ones(4), ModelError, "changes 'input' in place"),
        (ByValue(), torch.ones(4), ModelError, "torch cannot export ByValue: .*data-dependent"),
    ],
)
def test_what_cannot_be_a_plan_is_refused(model, samples, error, words):
    with pytest.raises(error, match=words):
        partitioner.partition(model, samples=samples)
