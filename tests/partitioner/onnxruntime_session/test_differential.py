"""One program on ONNX Runtime's session and on ours. Both must say the same."""

import ctypes
import json
import queue
import re
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import _pybind_state as native

import partitioner
from partitioner import Device
from tests.oracle import floats, parse

pytestmark = pytest.mark.filterwarnings("error::partitioner.PartitionerWarning")

MODEL = parse(
    """net (float[n,4] x, int64[n] at, float[4] bias) => (float[n,4] y, float[n,4] z, int64[2] size) {
        a = Add(x, bias)
        y = Erf(a)
        b = Gather(y, at)
        z = Mul(b, scale)
        size = Shape(x)
    }""",
    bias=floats(4, seed=2),
    scale=floats(4, seed=3),
)
MODEL.producer_name, MODEL.domain, MODEL.model_version = "maker", "org.example", 7
MODEL.doc_string, MODEL.graph.doc_string = "Of the model.", "Of the graph."
onnx.helper.set_model_props(MODEL, {"labels": "cat\ndog"})
ODD_TYPES = parse(
    """
    odd (string[2] words, seq(float[2]) parts, optional(float[2]) maybe, float[1,2] scores)
        => (string[2] same, seq(float[2]) more, bool has, seq(map(int64, float)) classes) {
        same = Identity(words)
        first = SequenceAt(parts, zero)
        more = SequenceInsert(parts, first)
        has = OptionalHasElement(maybe)
        classes = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 5]>(scores)
    }""",
    zero=np.int64(0),
)
X, AT = floats(3, 4), np.int64([2, 0, 1])
FEED = {"x": X, "at": AT}
CPU = ["CPUExecutionProvider"]
NO_ERF = Device("NPU", "ORT:CPU", exclude_ops=["Erf"])
BY_SHAPE = Device("NPU", "ORT:CPU", exclude_ops=["Erf"], static_shapes=True)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(call, *arguments, **keywords):
    """What a call returns or raises."""
    try:
        return call(*arguments, **keywords)
    except Exception as error:
        return error


def options(entries=(), **fields):
    made = ort.SessionOptions()
    for name, value in {"log_severity_level": 4, **fields}.items():
        setattr(made, name, value)
    for key, value in dict(entries).items():
        made.add_session_config_entry(key, value)
    return made


def described(arguments):
    return [(type(each), each.name, each.type, each.shape) for each in arguments]


def values(feed):
    return {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}


@program
def descriptions(api):
    session = api.open()
    meta = session.get_modelmeta()
    memories = [*session.get_input_memory_infos(), *session.get_output_memory_infos()]
    return [
        isinstance(session, ort.InferenceSession),
        described(session.get_inputs()),
        described(session.get_outputs()),
        described(session.get_overridable_initializers()),
        [(name, getattr(meta, name)) for name in dir(meta) if not name.startswith("_")],
        [memory.name for memory in memories],
        [device and device.ep_name for device in session.get_input_epdevices()],
        session.get_session_options().log_severity_level,
        session.get_tuning_results(),
        session.set_tuning_results([]),
        session.release_captured_graph(),
        session.disable_fallback(),
        outcome(session.set_ep_dynamic_options, {}),
    ]


@program
def shapes_that_the_model_leaves_out(api):
    model = parse("g (float[n,?,4] x, float s) => (float[?,?,?] y, float[] t) { y = Mul(x, s) t = Neg(x) }")
    session = api.open(model)
    return [described(session.get_inputs()), described(session.get_outputs())]


@program
def weights_among_the_inputs_of_an_old_model(api):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", opset=8, w=floats(2))
    model.ir_version = 3
    session = api.open(model)
    ports = [*session.get_inputs(), *session.get_overridable_initializers()]
    return [described(ports), session.run(None, {"x": floats(2)})]


@program
def runs(api):
    session = api.open()
    return [
        session.run(None, FEED),
        session.run([], FEED),
        session.run(("size", "y"), FEED),
        session.run(["z", "z"], FEED),
        session.run((name for name in "yz"), FEED),
        session.run(output_names=["z"], input_feed={**FEED, "bias": floats(4)}, run_options=ort.RunOptions()),
        session.run(None, {"x": X.tolist(), "at": [0, 0, 1]}),
        session.run(None, {"x": np.asfortranarray(X), "at": AT[::-1]}),
        session.run(None, values(FEED)),
        session.run(None, {"x": X[:1], "at": AT[1:2]}),
    ]


@program
def bad_runs(api):
    session = api.open()
    feeds = [
        {"x": X},
        {**FEED, "y": X},
        {**FEED, "nothing": [1]},
        {**FEED, "x": X.astype(np.float64)},
        {**FEED, "x": X[0]},
        {**FEED, "x": X[:, :3]},
        {**FEED, "x": [[1, 2]]},
        {**FEED, "x": "text"},
        {**FEED, "x": None},
        {**FEED, "x": np.float32(1)},
        {**FEED, "at": np.int64([0, 9, 1])},
        [X, AT],
    ]
    return [
        *(outcome(session.run, None, feed) for feed in feeds),
        *(outcome(session.run, names, FEED) for names in (["nothing"], ["x"], ["a"], "y", [0])),
        outcome(session.run, None, FEED, "options"),
        session.run(None, FEED),
    ]


@program
def strings_sequences_optionals_and_maps(api):
    session = api.open(ODD_TYPES)
    feed = {"words": np.array(["a", "ü"]), "parts": [floats(2)], "scores": floats(1, 2)}
    return [
        described([*session.get_inputs(), *session.get_outputs()]),
        session.run(None, feed),
        session.run(None, {**feed, "words": ["b", "c"], "maybe": floats(2)}),
        session.run(["has"], {**feed, "maybe": None}),
        outcome(session.run, None, {**feed, "parts": [np.int64([1, 2])]}),
    ]


@program
def terminating(api):
    session, how = api.open(), ort.RunOptions()
    how.terminate = True
    stopped = outcome(session.run, None, FEED, how)
    how.terminate = False
    return [stopped, session.run(None, FEED, how)]


@program
def an_adapter(api):
    written, adapter, how = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    written.set_parameters(parameters := values({"bias": floats(4, seed=9)}))
    written.export_adapter(str(api.folder / "bias.onnx_adapter"))
    adapter.Load(str(api.folder / "bias.onnx_adapter"))
    how.add_active_adapter(adapter)
    return [list(parameters), api.open().run(None, FEED, how)]


@program
def asynchronous_runs(api):
    session, answers, found = api.open(options=options(intra_op_num_threads=2)), queue.Queue(), []

    def callback(results, user_data, error):
        answers.put([results, user_data, bool(error)])

    for feed in (FEED, {**FEED, "at": np.int64([0, 9, 1])}):
        found += [session.run_async(["z"], feed, callback, "mine"), answers.get(timeout=60)]
    api.kept.append(session)  # ONNX Runtime hangs if a session is freed while its callback is returning.
    return [
        found,
        outcome(session.run_async, None, {}, callback, 0),
        outcome(session.run_async, None, FEED, 1, 0),
    ]


@program
def ort_values(api):
    session, feeds, fetches = api.open(), native.OrtValueVector(), native.OrtValueVector()
    given = values(FEED)
    for value in given.values():
        feeds.push_back(value._get_c_value())
    host = ort.OrtDevice.make("cpu", 0)._get_c_device()
    session.run_with_ortvaluevector(ort.RunOptions(), list(FEED), feeds, ["z"], fetches, [host])
    own = session.create_ortvalue_from_shape_and_type([3, 4], np.float32, "cpu")
    own.update_inplace(X)
    results = session.run_with_ort_values(None, {**given, "x": own})
    return [
        [(type(value), value.data_type(), value.numpy()) for value in results],
        [value.numpy().copy() for value in fetches],
        outcome(session.run_with_ort_values, None, FEED),
        outcome(session.run_with_ort_values, ["nothing"], given),
        outcome(session.run_with_ort_values, None, values({**FEED, "x": X[0]})),
    ]


@program
def bfloat16_values(api):
    model = parse(
        "g (bfloat16[2] x) => (bfloat16[2] y) { a = Cast<to = 1>(x) b = Erf(a) y = Cast<to = 16>(b) }"
    )
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.uint16([0x3F80, 0xBF00]), onnx.TensorProto.BFLOAT16
    )
    (y,) = api.open(model).run_with_ort_values(None, {"x": x})
    return [y.data_type(), ctypes.string_at(y.data_ptr(), 4)]


@program
def bindings(api):
    session, found = api.open(), []
    for binding in (session.io_binding(), ort.IOBinding(session)):
        x, z, y = X.copy(), np.zeros((3, 4), np.float32), ort.OrtValue.ortvalue_from_numpy(np.zeros_like(X))
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("at", ort.OrtValue.ortvalue_from_numpy(AT))
        binding.bind_output("size")
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        binding.bind_ortvalue_output("y", y)
        for _ in range(2):
            binding.synchronize_inputs()
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            found += [z.copy(), y.numpy().copy(), binding.copy_outputs_to_cpu()]
            x += 1
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        binding.bind_cpu_input("x", X[:1])
        binding.bind_cpu_input("at", AT[1:2])
        binding.bind_output("z", "cpu")
        session.run_with_iobinding(binding, ort.RunOptions())
        found += [[value.numpy().copy() for value in binding.get_outputs()]]
        found += [len(binding.get_outputs_as_ortvaluevector())]
    return found


@program
def bad_bindings(api):
    session, small = api.open(), np.zeros((1, 4), np.float32)

    def run(feed, *output):
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        if output:
            binding.bind_output(*output)
        session.run_with_iobinding(binding)

    return [
        outcome(run, FEED),
        outcome(run, {"x": X}, "z"),
        outcome(run, {**FEED, "nothing": X}, "z"),
        outcome(run, {**FEED, "x": X[0]}, "z"),
        outcome(run, FEED, "nothing"),
        outcome(run, FEED, "z", "cpu", 0, np.float32, small.shape, small.ctypes.data),
        outcome(run, FEED, "z", "cpu", 0, None, None, small.ctypes.data),
        outcome(run, {**FEED, "at": np.int64([0, 9, 1])}, "z"),
        outcome(session.run_with_iobinding, api.open().io_binding()),
    ]


@program
def profiles(api):
    how = options(enable_profiling=True, profile_file_prefix=str(api.folder / "times"))
    session, unprofiled = api.open(options=how), api.open()
    session.run(None, FEED)
    session.run(None, FEED)
    age = time.time_ns() - session.get_profiling_start_time_ns()
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    nodes = [event for event in events if event["name"].endswith("_kernel_time")]
    return [
        0 < age < 100e9,
        [path] == list(api.folder.glob("times_*.json")),
        [event["name"] for event in events].count("model_run"),
        {(event["cat"], *sorted(event), {"op_name", "provider"} <= event["args"].keys()) for event in nodes},
        unprofiled.end_profiling(),
        unprofiled.get_profiling_start_time_ns(),
    ]


@program
def free_dimensions(api):
    how = options()
    how.add_free_dimension_override_by_name("n", 3)
    session = api.open(options=how)
    return [
        described([*session.get_inputs(), *session.get_outputs()]),
        session.run(None, FEED),
        outcome(session.run, None, {"x": X[:1], "at": AT[1:2]}),
    ]


@program
def a_cancelled_load(api):
    how = options()
    how.set_load_cancellation_flag(True)
    return outcome(api.open, options=how)


@program
def sources(api):
    path = api.folder / "model.onnx"
    model = parse("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }", w=floats(2000))
    onnx.save(model, path, save_as_external_data=True, location="weights")
    (api.folder / "text.onnx").write_text("This is no model.")
    unknown = parse("g (float[2] x) => (float[2] y) { y = local.Nothing(x) }")
    unwritten = parse("g (float[2] x) => (float[2] y) { y = Add(x, nothing) }")
    bad = [api.folder / "absent.onnx", api.folder / "text.onnx", b"junk", b"", 5, unknown, unwritten]
    return [
        [api.open(source).run(None, {"x": floats(2000)}) for source in (path, str(path))],
        [outcome(api.open, source) for source in bad],
    ]


def assert_same(ours, theirs, where="the result"):
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs)), f"{where}: what catches {theirs!r} misses {ours!r}"
        return
    assert type(ours) is type(theirs), f"{where}: {ours!r} is not like {theirs!r}"
    if isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert np.allclose(ours, theirs, atol=1e-6) if ours.dtype.kind == "f" else (ours == theirs).all(), (
            where
        )
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), f"{where}: {ours!r} is not like {theirs!r}"
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    else:
        assert ours == theirs, where


KEPT = []


def api(folder, make, **keywords):
    def open_session(model=MODEL, options=None, usual=options):
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return make(source, usual() if options is None else options, CPU, **keywords)

    folder.mkdir()
    return SimpleNamespace(open=open_session, folder=folder, kept=KEPT)


@pytest.mark.parametrize("first", [NO_ERF, BY_SHAPE], ids=["split", "by_shape"])
@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_program_gets_the_same_from_both(function, first, tmp_path):
    theirs = function(api(tmp_path / "theirs", ort.InferenceSession))
    ours = function(api(tmp_path / "ours", partitioner.InferenceSession, devices=[first, "ORT:CPU"]))
    assert_same(ours, theirs)


@pytest.mark.filterwarnings("ignore:Duplicate provider")
@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ([],),
        (CPU,),
        (tuple(CPU * 2),),
        (CPU, [{}]),
        ([("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})],),
        ({"CPUExecutionProvider"},),
        ([["CPUExecutionProvider", {}]],),
        (CPU, [{}, {}]),
        (CPU, {}),
        (CPU, ["option"]),
        ([("CPUExecutionProvider", {})], [{}]),
    ],
    ids=str,
)
def test_each_spelling_of_the_providers_means_the_same(arguments):
    def opened(make):
        session = make(MODEL.SerializeToString(), options(), *arguments, enable_fallback=False)
        session.set_providers(*arguments)
        return [session.get_providers(), session.get_provider_options(), session.run(None, FEED)]

    assert_same(outcome(opened, partitioner.InferenceSession), outcome(opened, ort.InferenceSession))


def test_the_assignment_of_nodes_has_the_same_form():
    def assigned(make):
        how = options({"session.record_ep_graph_assignment_info": "1"})
        model = parse("g (float[2] x) => (float[2] y) { a = Erf(x) y = com.microsoft.Gelu(a) }")
        parts = make(model.SerializeToString(), how, CPU).get_provider_graph_assignment_info()
        return {(part.ep_name, n.name, n.domain, n.op_type) for part in parts for n in part.get_nodes()}

    assert assigned(partitioner.InferenceSession) == assigned(ort.InferenceSession)


@pytest.mark.parametrize("theirs", [ort.InferenceSession, ort.IOBinding, ort.SessionOptions, ort.RunOptions])
def test_each_public_member_is_in_the_docs_and_compared_unless_it_differs(theirs):
    page = (Path(__file__).parents[3] / "docs" / "onnxruntime.md").read_text(encoding="utf-8")
    section = page.split(f"\n### {theirs.__name__}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE)
    listed = {name: difference for names, difference in rows for name in re.findall(r"`(\w+)`", names)}
    members = {name for name in dir(theirs) if not name.startswith("_")}
    assert members - listed.keys() == set()
    alike = {name for name in members if listed[name] == "None."}
    assert alike - set(re.findall(r"\w+", Path(__file__).read_text(encoding="utf-8"))) == set()
