"""`torch.compile` finds the backend by its name, and the result behaves as eager PyTorch does."""

import gc

import pytest

from partitioner import InputError, OptionError, PartitionerWarning, PinError, RunError
from tests.torch_models import NPU, Net, close, nodes_on, torch

# isort: split
from partitioner.frontends.pytorch.substitutes import SUBSTITUTES
from partitioner.pytorch import plans

pytestmark = pytest.mark.filterwarnings("error::partitioner.PartitionerWarning")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(model, dynamic=None, **options):
    return torch.compile(
        model, backend="partitioner", dynamic=dynamic, options={"devices": "ORT:CPU"} | options
    )


def test_changing_batches_run_on_two_devices_with_the_parameters_as_weights():
    model = Net()
    pins = {"encoder.layer.1.*": "OV:CPU"}
    fast = compiled(model, devices=[NPU, "OV:CPU"], affinity=pins, buckets={"x:0": [8]})
    for batch in (2, 5, 3, 2):
        x = torch.randn(batch, 4)
        close(fast(x), model(x))
    fixed, opened = plans(fast)
    assert (fixed.types["x"].shape, opened.types["x"].shape) == ((2, 4), (8, 4))
    assert len(opened.graph.inputs) == 1
    assert nodes_on("OV:CPU", opened) == {f"encoder.layer.1.{n}" for n in ("dense.Gemm", "act.Tanh", "Add")}
    assert plans(model) == [fixed, opened]
    assert plans(compiled(model)) == plans(Net()) == []


def test_after_graph_breaks_each_layer_has_its_own_weights_and_path():
    model, x = Net(breaks=True), torch.randn(2, 4)
    fast = compiled(model, devices=["ORT:CPU", "OV:CPU"], affinity={"encoder.layer.1.*": "OV:CPU"})
    for _ in range(2):
        close(fast(x), model(x))
    assert len(plans(fast)) == 4
    for layer, device in enumerate(("ORT:CPU", "OV:CPU")):
        names = {f"encoder.layer.{layer}.{name}" for name in ("dense.Gemm", "act.Tanh", "Add")}
        assert nodes_on(device, *plans(fast)) == names
    del model, fast
    gc.collect()
    assert plans() == []


@pytest.mark.parametrize("check_weights", [True, False])
def test_changed_weights_are_noticed(check_weights):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.randn(2, 4)
    fast = compiled(model, check_weights=check_weights)
    close(fast(x), model(x))
    assert list(plans(fast)[0].placements) == ["0.Gemm"]
    (model[0].weight.data if check_weights else model[0].weight)[1, 2] += 1
    with pytest.warns(PartitionerWarning, match=r"weights have changed: '0\.weight'"):
        close(fast(x), model(x))


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.scale = torch.nn.Buffer(torch.zeros(3)), torch.nn.Buffer(torch.ones(3))

    def forward(self, x):
        x[0].relu_()
        self.total += x.sum(0)
        y = (x * self.scale + self.total).T.exp()
        return y, y[1:], x[1]


def test_writes_views_and_strides_are_those_of_eager():
    eager, fast = Counter(), compiled(Counter())
    for call in range(3):
        x = torch.randn(2, 3)
        results = []
        for model, given in ((eager, x.clone()), (fast, x.clone())):
            with torch.inference_mode():
                y, rest, row = model(given)
                rest += 1
                row += 1
            model.scale.fill_(call + 2)
            results.append((y, rest, given, model.total, y.stride()))
        close(*results)
    with pytest.raises(InputError, match="shares memory"), torch.inference_mode():
        fast.total = x[0]
        fast(x)


def test_integers_and_floats_may_change():
    def function(x, start, scale):
        return x[start:] * scale, x.shape[0] + start

    fast = compiled(function, dynamic=True)
    for rows, start, scale in ((5, 2, 0.5), (7, 3, 0.25), (6, 4, 3.0)):
        x = torch.randn(rows, 3)
        close(fast(x, start, scale), function(x, start, scale))


def test_a_gradient_is_never_lost_in_silence():
    model, x = Net(), torch.randn(2, 4)
    with torch.enable_grad():
        y = compiled(model)(x)
        close(y, model(x))
        with pytest.raises(RunError, match="is for inference"):
            (y.sum() + model(x).sum()).backward()


def test_a_graph_that_only_makes_views_and_turns_gradients_off_needs_no_plan():
    def function(x):
        torch.set_grad_enabled(False)
        return x.view(-1)

    x = torch.ones(2, 2)
    with torch.enable_grad():
        assert compiled(function)(x).data_ptr() == x.data_ptr()
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"options": {"device": "CPU"}}, "no option 'device'. Did you mean 'devices'"),
        ({"options": {"shapes": {"x": [1, 4]}}}, "takes the shapes from your calls"),
        ({"options": {"check_weights": "no"}}, "Give True or False"),
        ({"mode": "max-autotune"}, "is for torch's own compiler"),
    ],
)
def test_no_option_is_ignored(arguments, words):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=words):
        torch.compile(Net(), backend="partitioner", **arguments)(torch.ones(1, 4))


def test_a_pin_that_names_no_module_and_autocast_are_refused():
    with pytest.raises(PinError, match=r"Did you mean 'encoder\.layer\.1\.\*'"):
        compiled(Net(), affinity={"encoder.layer.1": "ORT:CPU"})(torch.ones(1, 4))
    with torch.autocast("cpu"), pytest.raises(OptionError, match="autocast"):
        compiled(Net())(torch.ones(1, 4))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("mask", [None, "src_key_padding_mask", "src_mask"])
def test_the_substitutes_for_fused_attention_agree_with_its_kernels(norm_first, mask, monkeypatch):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, activation, batch_first=True, norm_first=norm_first)
    for parameter in layer.eval().parameters():
        parameter.uniform_(-1, 1)
    x, hidden, called = torch.randn(3, 3, 8), torch.ones(3, 3).triu(1).bool(), []

    def run():
        masks = {"attn_mask" if mask == "src_mask" else "key_padding_mask": hidden if mask else None}
        attended = layer.self_attn(x, x, x, average_attn_weights=norm_first, **masks)
        return layer(x, **{mask: hidden} if mask else {}), attended

    expected = run()
    for name in ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"):
        plain = SUBSTITUTES[getattr(torch, name)]
        monkeypatch.setattr(torch, name, lambda *given, plain=plain: called.append(plain) or plain(*given))
    close(run(), expected)
    assert len(called) == 2


def test_an_export_that_holds_only_for_some_sizes_is_not_used_for_others():
    pool = torch.nn.AdaptiveAvgPool2d(2)
    fast, (small, large) = compiled(pool, dynamic=True), (torch.randn(1, 1, n, n) for n in (4, 6))
    close(fast(small), pool(small))
    with pytest.warns(PartitionerWarning, match="right only for other sizes"):
        close(fast(large), pool(large))
    close(fast(small), pool(small))
