"""Resolving, lowering and driving If, Loop and Scan."""

import numpy as np
import onnx
import pytest
from scipy.signal import resample_poly

import partitioner
from partitioner import Device
from partitioner.report.overview import overview_of
from partitioner.verify.error import relative_error
from tests.control_models import every_path, random_control_model
from tests.models import model_path, sample_inputs
from tests.oracle import B, check, floats, layout, parse, session, share, unsplit

NO_FLOW = ["If", "Loop", "Scan"]
NPU = Device("NPU", "ORT:CPU", exclude_ops=NO_FLOW)
X = floats(1, 4)


def branching(then, otherwise, inputs="", kind="float[1,4]", **weights):
    """`y = If(c)`. Each branch is the text of nodes that write `r`."""
    return parse(
        f"""g (bool c, float[1,4] x{inputs}) => ({kind} y) {{ y = If(c) <
        then_branch = t () => ({kind} r) {{ {then} }}, else_branch = e () => ({kind} r) {{
        {otherwise} }} > }}""",
        **weights,
    )


def both_ways(model, devices, bound=1e-2, only=(True, False), rewrite=True, **inputs):
    compiled = partitioner.partition(model, devices, strict=True, rewrite=rewrite).compile()
    for flag in only:
        feed = {"c": np.array(flag), "x": X, **inputs}
        assert relative_error(compiled(feed)[:], unsplit(model, feed)) <= bound
    return compiled.plan


@pytest.fixture(params=["profile", "ORT:QNN"])
def npu(request):
    return NPU if request.param == "profile" else Device("NPU", request.param)


CONSTANT = "r = Constant<value = float[1,4] {1, 2, 3, %d}>()"


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("a = Relu(x) r = Add(a, w)", "a = Sigmoid(x) r = Mul(a, w)"),
        (CONSTANT % 4, "r = Relu(x)"),
        (CONSTANT % 4, CONSTANT % 5),
        (
            "n = Not(d) r = If(n) <then_branch = u () => (float[1,4] s) { s = Add(x, w) },"
            " else_branch = v () => (float[1,4] s) { s = Identity(w) }>",
            "r = Tanh(x)",
        ),
    ],
    ids=["same names", "one constant", "both constant", "nested"],
)
def test_an_if_is_lowered_onto_a_device_without_if(npu, then, otherwise):
    for flag in (True, False):
        plan = both_ways(
            branching(then, otherwise, ", bool d", w=floats(1, 4, seed=1)), [npu, B], d=np.array(flag)
        )
    assert layout(plan) == ["NPU"] and "was lowered" in plan.explain("y")


def test_several_outputs_and_a_branch_that_returns_its_initializer(npu):
    model = parse("""g (bool c, float[1,4] x) => (float[1,4] y, float[1] z) { y, z = If(c) <
        then_branch = t () => (float[1,4] a, float[1] k) <float[1] k = {7}> { a = Relu(x) },
        else_branch = e () => (float[1,4] a, float[1] k) <float[1] k = {8}> { a = Tanh(x) } > }""")
    assert layout(both_ways(model, [npu, B])) == ["NPU"]


@pytest.mark.parametrize(
    "device", [NPU, "ORT:QNN", Device("OV", "OV:CPU", exclude_ops=NO_FLOW), "ORT:WEBGPU"], ids=str
)
@pytest.mark.parametrize(
    "poison", ["n = Sub(x, big) r = Log(n)", "z = Sub(x, x) r = Div(x, z)", "r = Add(x, nan)"]
)
def test_nan_in_the_untaken_branch_never_reaches_the_result(device, poison):
    device = Device("NPU", device, exclude_ops=NO_FLOW) if isinstance(device, str) else device
    weights = {"big": np.float32(100), "nan": np.float32([np.nan, np.inf, -np.inf, np.nan])}
    for texts, taken in (((poison, "r = Tanh(x)"), False), (("r = Tanh(x)", poison), True)):
        plan = both_ways(branching(*texts, **weights), [device, B], only=[taken])
        assert "Where" in [p.op for p in plan.placements.values()] and layout(plan) == [device.name]


@pytest.mark.parametrize(
    ("risky", "reason"),
    [
        ("q = Div(k, i) f = Cast<to = 1>(q) r = Add(x, f)", "divide an integer by zero"),
        ("j = Add(i, k) g = Gather<axis = 1>(x, j) r = Add(x, g)", "index or size set at run time"),
        ("g = Gather<axis = 1>(x, k) r = Add(x, g)", "a branch fails"),
        ("n = RandomNormalLike(x) r = Add(x, n)", "random"),
    ],
)
def test_a_branch_that_could_fail_is_not_lowered(npu, risky, reason):
    model = branching(risky, "r = Relu(x)", ", int64[1] i", k=np.int64([9]))
    assert reason in both_ways(model, [npu, B], only=[False], i=np.int64([0])).explain("y")


@pytest.mark.parametrize(
    ("other", "reason"), [("r = Transpose(x)", "in shape"), ("r = Squeeze(x)", "in rank")]
)
def test_branches_that_differ_are_not_lowered(npu, other, reason):
    model = branching("r = Relu(x)", other, kind="float[]")
    assert f"differ {reason}" in both_ways(model, [npu, B]).explain("y")


def test_lowering_is_done_only_where_it_moves_the_branches():
    model = branching("r = Relu(x)", "r = Tanh(x)")
    assert "the first device runs it as it is" in both_ways(model, [B, NPU]).explain("y")
    picky = Device("NPU", "ORT:CPU", exclude_ops=[*NO_FLOW, "Tanh"])
    plan = both_ways(model, [picky, B], rewrite=False)
    assert plan.affinity == {"y": "B"} and "no device that comes earlier takes" in plan.explain("y")


def test_what_nested_bodies_read_are_inputs_of_the_if():
    model = parse(
        """g (bool c, float[1,4] x) => (float[1,4] y) { a = Relu(x) y = If(c) <
        then_branch = t () => (float[1,4] r) { r = If(c) <then_branch = u () => (float[1,4] s) {
        s = Add(a, w) },
            else_branch = v () => (float[1,4] k) <float[1,4] k = {1, 2, 3, 4}> {} > },
        else_branch = e () => (float[1,4] k) <float[1,4] k = {5, 6, 7, 8}> {} > }""",
        w=floats(4),
    )
    for flag in (True, False):
        plan = check(model, {"c": np.array(flag), "x": X}, [NPU, B], affinity={"y": "B"})
    assert plan.subgraphs[1].inputs == ("c", "a") and "in a body of 'y'" in plan.explain("s")


LOOP = """g (int64 n, float[{size}] x) => (float[{size}] out, float[trips, {size}] rows) <bool yes = {{1}}> {{
    y, rows = Loop(n, yes, x) <body = b (int64 i, bool go, float[{size}] v) => (bool on,
    float[{size}] next, float[{size}] row) {{
        {work} next = Hardmax(m) row = Identity(m) on = Less(i, last) }}> out = MatMul(y, w) }}"""


def loop(size, work):
    return parse(LOOP.format(size=f"1,{size}", work=work), w=floats(size, size), last=np.int64(3))


def test_a_light_loop_stays_whole_with_one_transfer_after_it():
    plan = check(loop(300, "m = Neg(v)"), {"n": np.array(2), "x": floats(1, 300)}, [NPU, B])
    assert layout(plan) == ["B", "NPU"] and len(overview_of(plan).transfers) == 1
    assert "no heavy work" in plan.explain("y") and "known only at run time" in plan.explain("y")


@pytest.mark.parametrize("trips", [0, 1, 3, 9])
def test_a_heavy_loop_is_driven_with_zero_trips_and_an_early_exit(trips):
    npu = Device("NPU", "OV:CPU", exclude_ops=[*NO_FLOW, "Hardmax"])
    model, inputs = loop(300, "m = MatMul(v, w)"), {"n": np.array(trips), "x": floats(1, 300)}
    assert check(model, inputs, [npu, B]).affinity["next"] == "NPU"
    plan = check(model, inputs, [npu, B], rewrite=False)
    assert (plan.affinity["m"], plan.affinity["next"]) == (
        "NPU",
        "B",
    ) and "driven by the host" in plan.explain("y")


def test_a_known_short_loop_is_unrolled():
    plan = check(
        loop(8, "m = MatMul(v, w)"), {"n": np.array(3), "x": floats(1, 8)}, [NPU], constants={"n": 3}
    )
    assert (
        layout(plan) == ["NPU"]
        and "was unrolled" in plan.explain("y")
        and "was unrolled" in plan.explain("m")
    )


def test_a_pin_reaches_into_a_body():
    plan = check(loop(8, "m = Neg(v)"), {"n": np.array(2), "x": floats(1, 8)}, affinity={"op:Hardmax": "B"})
    assert (plan.affinity["m"], plan.affinity["next"]) == ("A", "B")


def test_two_large_branches_run_their_matmuls_on_the_npu_and_only_the_taken_one(npu, tmp_path):

    model = parse(
        """g (bool c, float[8,256] x, int64[1] i) => (float[a,b] y) { y = If(c) <
        then_branch = t () => (float[8,256] r) { m1 = MatMul(x, w) r = Relu(m1) },
        else_branch = e () => (float[1,256] s) { m2 = MatMul(x, w) s = Gather(m2, i) } > }""",
        w=floats(256, 256),
    )
    inputs = {"x": floats(8, 256), "i": np.int64([2])}
    plan = partitioner.partition(model, [npu, B], affinity={"s": "B"} if npu is not NPU else {})
    assert plan.affinity["m1"] == plan.affinity["m2"] == "NPU"
    plan.save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.2 * 256 * 256 * 4
    compiled = partitioner.load(tmp_path).compile()
    for flag in (True, False):
        feed = {"c": np.array(flag), **inputs}
        assert relative_error(compiled(feed)[:], unsplit(model, feed)) < 1e-2
    out_of_range = {**inputs, "i": np.int64([99])}
    assert plan.compile()._session.profile_sample({**out_of_range, "c": np.array(True)})[0][0].shape == (
        8,
        256,
    )
    with pytest.raises(partitioner.RunError, match="'y'"):
        compiled({**out_of_range, "c": np.array(False)})


@pytest.mark.parametrize("seed", range(30))
def test_random_models_lowered_and_split_alike(seed):
    model = random_control_model(seed, loops=seed % 3 > 0)
    before, reference = model.SerializeToString(), session(model)
    lowered = partitioner.lower_control_flow(model)
    onnx.checker.check_model(lowered, full_check=True)
    assert seed % 3 or not partitioner.has_branching(lowered)
    first = Device("NPU", "OV:CPU" if seed % 5 == 0 else "ORT:CPU", exclude_ops=[*NO_FLOW, "Softsign"])
    plans = [partitioner.partition(model, devices).compile() for devices in ([first, B], [NPU])]
    rewritten = session(lowered)
    for inputs in every_path():
        expected = reference.run(None, inputs)
        for got in (rewritten.run(None, inputs), *(compiled(inputs)[:] for compiled in plans)):
            assert relative_error(got, expected) < 1e-4
    assert model.SerializeToString() == before


def test_silero_runs_on_qnn_with_its_state_fed_back(qnn):
    path, first = model_path("silero"), sample_inputs("silero")
    shapes = {"input": [1, 576], "state": [2, 1, 128]}
    compiled = partitioner.partition(
        path, [qnn, "CPU"], shapes=shapes, constants={"sr": 16000}, strict=True
    ).compile()
    assert share(compiled.plan, qnn) >= 0.9
    speech = session(model_path("piper")).run(None, sample_inputs("piper", length=200))[0].ravel()
    audio = resample_poly(speech, 320, 441).astype(np.float32)
    reference, ours, theirs, pairs = session(path), first["state"], first["state"], []
    for start in range(0, 100 * 512, 512):
        chunk = audio[None, start : start + 576]
        got, ours = compiled({"input": chunk, "state": ours})[:]
        expected, theirs = reference.run(None, {**first, "input": chunk, "state": theirs})
        pairs.append((got.item(), expected.item()))
    got, expected = np.transpose(pairs)
    assert np.ptp(expected) > 0.9 and np.abs(got - expected).max() < 0.05


@pytest.mark.parametrize(("read", "device"), [("v", "OV:CPU"), ("z", "ORT:CPU")])
def test_a_loop_with_no_trip_gives_the_first_value_also_if_its_body_ignores_that(read, device):
    model = parse(
        f"""g (bool s, float[4] x, float[4] z) => (float[4] y) {{ y = Loop(n, s, x) <body = b (int64 i,
        bool c, float[4] v) => (bool k, float[4] t) {{ k = Less(i, one) t = Tanh({read}) }}> }}""",
        n=np.int64(3),
        one=np.int64(1),
    )
    assert layout(check(model, {"s": np.array(False), "x": floats(4), "z": floats(4, seed=1)}, "CPU")) == [
        device
    ]
