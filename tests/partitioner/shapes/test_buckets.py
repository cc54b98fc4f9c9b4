"""Inputs are padded up to buckets, and only where that leaves the answer as it is."""

import warnings

import numpy as np
import pytest

import partitioner
from partitioner import InputError, OptionError, PartitionerWarning, partition
from partitioner.verify.error import relative_error
from tests.oracle import floats, layout, parse, session, unsplit
from tests.shape_models import NPU, decoder, dense, encoder, generate, in_format, sentences

DEVICES = [NPU, "ORT:CPU"]


def error_of(compiled, model, inputs):
    return relative_error(compiled(inputs)[:], unsplit(model, inputs))


def signal(body, outputs="float[] y", **weights):
    head = f"g (float[1, 2, width] x) => ({outputs}) <int64[1] last = {{2}}, float one = {{1}}>"
    return parse(f"{head} {{ {body} }}", **weights)


@pytest.mark.parametrize("native", [False, True])
def test_mixed_calls_need_one_plan_for_each_combination_and_give_the_unsplit_result(native):
    buckets = {"ids:1": [4, 8, 16], "mask:0": [1, 4]} if native else {"length": [4, 8, 16], "batch": [1, 4]}
    compiled = partition(*in_format(encoder(), native), buckets=buckets).compile()
    programs, random = {}, np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        for seed in range(60):
            inputs = sentences(int(random.integers(1, 5)), int(random.integers(1, 17)), seed)
            assert error_of(compiled, encoder(), inputs) <= 1e-5 and layout(compiled.plan) == ["NPU"]
            programs[compiled._session.programs[0]] = compiled.plan.types["ids"].shape
    assert sorted(programs.values()) == [(batch, length) for batch in (1, 4) for length in (4, 8, 16)]


def test_results_own_their_memory_and_inputs_are_not_changed():
    compiled, inputs = partition(dense(), DEVICES, buckets={"rows": [8]}).compile(), {"x": floats(3, 4)}
    first, second = compiled(inputs)[0], compiled({"x": floats(3, 4, seed=1)})[0]
    assert first.flags.owndata and first.flags.c_contiguous and not np.shares_memory(first, second)
    assert np.array_equal(inputs["x"], floats(3, 4))


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("a = Relu(x) pool = GlobalAveragePool(a) y = Mul(a, pool)", "pool"),
        ("top = ReduceMax(x, last) y = Sub(x, top)", "top"),
        ("low = ReduceMin(x, last) y = Sub(x, low)", "low"),
        ("a = Add(x, one) near = Conv<pads = [1, 1]>(a, w) y = Relu(near)", "near"),
        ("a = Tanh(x) shares = Softmax(a) y = Relu(shares)", "shares"),
        ("flat = Flatten(x) y = Relu(flat)", "flat"),
    ],
)
def test_padding_that_changes_the_answer_is_refused_with_the_first_node_that_mixes_it(body, node, native):
    model = signal(body, **({"w": floats(2, 2, 3)} if "Conv" in body else {}))
    name = "[^']*" if native else node  # OpenVINO makes up its own nodes.
    with pytest.raises(OptionError, match=f"Buckets on 'x:2' are refused: node '{name}' .* first mixes"):
        partition(*in_format(model, native), buckets={"x:2": [8, 16]})


def test_a_reshape_that_only_moves_the_padding_is_not_blamed():
    model = parse(
        """g (float[1, length, 4] x) => (float[] y) <int64[2] flat = {-1, 2}, int64[3] back = {1, -1, 4}> {
            turned = Transpose<perm = [0, 2, 1]>(x)
            merged = Flatten(turned)
            bent = Tanh(merged)
            shares = Softmax(bent)
            y = ReduceMax(shares)
        }"""
    )
    with pytest.raises(OptionError, match="node 'shares'"):
        partition(model, DEVICES, buckets={"length": [8]})


def test_a_stated_value_makes_padding_safe_and_is_saved(tmp_path):
    model = signal("top = ReduceMax(x, last) y = Sub(x, top)")
    plan = partition(model, DEVICES, buckets={"width": [8]}, pad_values={"x": -np.inf})
    plan.save(tmp_path)
    for each in (plan, partitioner.load(tmp_path)):
        compiled = each.compile()
        assert error_of(compiled, model, {"x": floats(1, 2, 5) - 9}) <= 1e-6
        assert compiled.plan.types["x"].shape == (1, 2, 8)


@pytest.mark.parametrize(("reverse", "safe", "unsafe"), [(0, "right", "left"), (1, "left", "right")])
def test_a_causal_model_is_padded_on_the_side_that_it_does_not_look_at(reverse, safe, unsafe):
    model = signal(f"a = Exp(x) axis = Squeeze(last) y = CumSum<reverse = {reverse}>(a, axis)")
    plan = partition(model, DEVICES, buckets={"width": [8]})
    assert f"'width' is padded on the {safe}" in str(plan)
    assert error_of(plan.compile(), model, {"x": floats(1, 2, 3)}) <= 1e-6
    with pytest.raises(OptionError, match="node 'y'"):
        partition(model, DEVICES, buckets={"width": [8]}, pad_sides={"width": unsafe})


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<strides = [3]>(x, w)",
        "y = Conv(x, w)",
        "y = ConvTranspose<strides = [2]>(x, w)",
        "y = MaxPool<kernel_shape = [2], strides = [2]>(x)",
        "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, x)",
    ],
)
def test_outputs_are_cut_to_the_size_that_they_have_without_padding(body, native):
    model = signal(body, **({"w": floats(2, 2, 3)} if "w)" in body else {}))
    compiled = partition(*in_format(model, native), buckets={"x:-1": [12, 30]}).compile()
    for width in range(3, 31):
        assert error_of(compiled, model, {"x": floats(1, 2, width)}) <= 1e-5


@pytest.mark.parametrize(
    ("total", "native"), [("past + new", False), ("past + 1", False), ("total", False), ("past + new", True)]
)
def test_a_decoder_generates_the_unsplit_tokens_with_four_shapes(total, native):
    model, shapes = decoder(total), set()
    buckets = {"input_ids:1": [1, 8], "past_key_values:1": [16, 32, 64]}
    compiled = partition(*in_format(model, native), buckets=buckets).compile()

    def step(inputs):
        result = compiled(inputs)[:]
        assert layout(compiled.plan) == ["NPU"]
        shapes.add(compiled._session.programs[0])
        return result

    whole = session(model)
    tokens, cache = generate(step, [3, 1, 4, 1, 5], 40)
    expected, expected_cache = generate(lambda inputs: whole.run(None, inputs), [3, 1, 4, 1, 5], 40)
    assert tokens == expected and relative_error(cache, expected_cache) <= 1e-6 and len(shapes) == 4


def test_a_decoder_that_counts_positions_from_its_cache_is_refused():
    with pytest.raises(OptionError, match="Buckets on 'past' are refused: node 'place'"):
        partition(decoder(positions=False), DEVICES, buckets={"past": [16]})


def test_a_call_beyond_the_largest_bucket_runs_on_the_next_device_or_is_an_error():
    compiled = partition(dense(), DEVICES, buckets={"rows": [2, 4]}).compile()
    with pytest.warns(
        PartitionerWarning, match="'rows' is 5, which is beyond the largest bucket, 4.*ORT:CPU"
    ):
        assert error_of(compiled, dense(), {"x": floats(5, 4)}) <= 1e-6
    assert layout(compiled.plan) == ["ORT:CPU"]
    for arguments in ({"devices": [NPU]}, {"devices": DEVICES, "strict": True}):
        with pytest.raises(InputError, match="'rows' is 5, which is beyond the largest bucket"):
            partition(dense(), buckets={"rows": [2, 4]}, **arguments).compile()({"x": floats(5, 4)})


def test_a_call_beyond_the_largest_bucket_breaks_no_pin():
    compiled = partition(dense(), DEVICES, buckets={"rows": [4]}, affinity={"m": "NPU"}).compile()
    with pytest.raises(InputError, match="no device that the pins allow takes open shapes"):
        compiled({"x": floats(5, 4)})


def test_inputs_that_disagree_on_a_named_dimension_are_not_padded():
    model = parse("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
    compiled = partition(model, DEVICES, buckets={"n": [4]}).compile()
    with pytest.warns(PartitionerWarning, match="axis 0 of the input 'z' is 1"):
        assert error_of(compiled, model, {"x": floats(3), "z": floats(1)}) == 0


def test_buckets_are_compiled_ahead_on_request(fake):
    compiles = []
    devices = [fake("F", compiles.append, static_shapes=True), "ORT:CPU"]
    compiled = partition(encoder(), devices, shapes={"batch": 2}, buckets={"length": [4, 8]}).compile(
        ahead=True
    )
    assert len(compiles) == 2
    assert all(error_of(compiled, encoder(), sentences(2, length)) <= 1e-5 for length in (3, 8))
    assert len(compiles) == 2
    with pytest.raises(OptionError, match="'ids:0' is open too"):
        partition(encoder(), devices, buckets={"length": [4]}).compile(ahead=True)
    with pytest.raises(OptionError, match="this plan has none"):
        partition(encoder(), devices).compile(ahead=True)


def test_buckets_come_back_from_the_cache_and_verify_compares_with_the_unpadded_model(tmp_path):
    for hit in (False, True):
        plan = partition(encoder(), DEVICES, buckets={"length": [8]}, cache_dir=tmp_path)
        assert plan._driver.cache.hit == hit and plan.verify(sentences(2, 5)).ok
        assert error_of(plan.compile(), encoder(), sentences(2, 5)) <= 1e-5


def test_a_model_that_generated_inputs_do_not_suit_is_checked_on_samples():
    model = parse(
        "g (float[n, 6] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }",
    )
    with pytest.raises(OptionError, match=r"cannot be checked.*Give samples"):
        partition(model, DEVICES, buckets={"n": [8]})
    samples = [{"x": floats(n, 6), "shape": np.array([-1, 3])} for n in (2, 3, 5)]
    compiled = partition(model, DEVICES, buckets={"n": [8]}, samples=samples).compile()
    assert error_of(compiled, model, {"x": floats(7, 6), "shape": np.array([-1, 3])}) == 0
    with pytest.raises(partitioner.RunError, match="its padding cannot be cut off"):
        compiled({"x": floats(7, 6), "shape": np.array([-1, 2])})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"buckets": {"nwe": [4]}}, "Did you mean 'new'"),
        ({"buckets": {"input_ids:0": [4]}}, "no open axis"),
        ({"buckets": {"input_ids:7": [4]}}, "no open dimension"),
        ({"buckets": {"total": [4]}}, "follows from 'past', 'new'"),
        ({"buckets": {"new": []}}, "Give whole sizes"),
        ({"buckets": {"new": [1.5]}}, "Give whole sizes"),
        ({"buckets": {"new": "32,64"}}, "Give whole sizes"),
        ({"buckets": {"new": [-1, 4]}}, "Give whole sizes"),
        ({"buckets": [4, 8]}, "must be a dict"),
        ({"buckets": {"new": [4], "position_ids:1": [8]}}, "are one dimension"),
        ({"buckets": {"new": [4]}, "pad_values": {"input_ids": 0.5}}, "cannot be padded with 0.5"),
        ({"buckets": {"new": [4]}, "pad_values": {"input_ids": 1000}}, "makes the model fail"),
        ({"buckets": {"new": [4]}, "pad_values": {"input_id": 1}}, "Did you mean 'input_ids'"),
        ({"buckets": {"new": [4]}, "pad_sides": {"new": "top"}}, "no side 'top'"),
        ({"buckets": {"new": [4]}, "pad_sides": {"past": "left"}}, "has no buckets"),
        ({"pad_values": {"input_ids": 1}}, "without buckets"),
    ],
)
def test_wrong_buckets_are_named(arguments, words):
    with pytest.raises((OptionError, InputError), match=words):
        partition(decoder("total"), DEVICES, **arguments)
