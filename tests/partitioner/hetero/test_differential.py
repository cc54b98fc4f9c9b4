"""One program on the real HETERO and on ours. Both must say the same."""

import io
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import openvino.properties as props
import pytest

import partitioner
from tests.openvino_models import DEVICE, EXACT, labelled, named, two_in_two_out, with_second_cpu
from tests.oracle import floats

X, Y = floats(2, 4), floats(2, 4, seed=1)
PROGRAMS = []
KEPT_QUEUES = []
"""OpenVINO 2026.5 can deadlock when a queue and its compiled model are freed soon after `wait_all`.

Its callback thread may then be the last to hold the Python callback, and needs the GIL to drop it. The
destructor of the compiled model joins that thread with the GIL held. A kept queue holds the callback.
"""


def program(function):
    PROGRAMS.append(function)
    return function


def raises(call):
    try:
        call()
    except RuntimeError:
        return "RuntimeError"
    except (KeyError, TypeError) as error:
        return type(error).__name__
    return "nothing"


@program
def ports(api):
    compiled = api.compiled
    every = [
        *compiled.inputs,
        *compiled.outputs,
        compiled.input("y"),
        compiled.input(1),
        compiled.output("alias"),
    ]
    described = [
        (sorted(p.names), p.any_name, str(p.element_type), list(p.shape), str(p.partial_shape)) for p in every
    ]
    return (
        described,
        raises(compiled.input),
        raises(lambda: compiled.output("nope")),
        raises(lambda: compiled.input(5)),
    )


@program
def input_forms(api):
    compiled = api.compiled
    forms = [
        [X, Y],
        (ov.Tensor(X), ov.Tensor(Y)),
        {"y": Y, "x": X},
        {0: X, 1: ov.Tensor(Y)},
        {compiled.input(0): X, compiled.input(1): Y},
        [X.astype(np.float64), np.asfortranarray(Y)],
    ]
    request = compiled.create_infer_request()
    return [
        call(form).to_tuple()
        for form in forms
        for call in (compiled, request.infer, compiled.infer_new_request)
    ]


@program
def wrong_inputs(api):
    request = api.compiled.create_infer_request()
    wrong = [{"z": X}, [floats(3, 4), Y], {"x": ov.Tensor(X.astype(np.int32))}, X, [X, Y, X]]
    return [raises(lambda inputs=inputs: request.infer(inputs)) for inputs in wrong], request.infer([X, Y])[0]


@program
def results(api):
    result = api.compiled([X, Y])
    first = result[0].copy()
    api.compiled([Y, X])
    return (
        [result[1], result["alias"], result["middle"], result[api.compiled.output(0)], first - result[0]],
        [len(result), [sorted(names) for names in result.names()], [port.any_name for port in result]],
        [isinstance(result, ov.utils.data_helpers.OVDict), list(result.to_dict().values())],
        [raises(lambda: result["nope"]), raises(lambda: result[2]), raises(lambda: result[1.5])],
    )


@program
def writing_into_the_requests_tensors(api):
    request = api.compiled.create_infer_request()
    x, out = request.get_input_tensor(0).data, request.get_output_tensor(0)
    request.get_tensor("y").data[:] = Y
    seen = []
    for scale in (1, 2):
        x[:] = X * scale
        request.infer()
        seen += [out.data.copy(), request.get_tensor(api.compiled.output(1)).data.copy()]
    request.infer({"x": Y})
    return seen, x, request.results[0], [t.data for t in (*request.input_tensors, *request.output_tensors)]


@program
def the_callers_own_tensors(api):
    request, x, out = api.compiled.create_infer_request(), X.copy(), np.zeros((2, 4), np.float32)
    request.set_input_tensor(0, ov.Tensor(x, shared_memory=True))
    request.set_tensors({"y": ov.Tensor(Y)})
    request.set_output_tensor(0, ov.Tensor(out, shared_memory=True))
    request.infer()
    first = out.copy()
    x *= 2
    request.infer()
    return first, out, raises(lambda: request.set_output_tensor(0, ov.Tensor(floats(3))))


@program
def several_output_tensors(api):
    request, outs = api.compiled.create_infer_request(), np.zeros((2, 2, 4), np.float32)
    request.set_output_tensors({at: ov.Tensor(outs[at], shared_memory=True) for at in (1, 0)})
    request.set_output_tensors({})
    request.infer([X, Y])
    first, other = outs.copy(), ov.Tensor(ov.Type.f32, [2, 4])
    request.set_output_tensors({1: other})
    request.start_async([Y, X])
    request.wait()
    return first, outs, other.data, request.results.to_tuple()


@program
def output_tensors_follow_dynamic_shapes(api):
    request = api.core.compile_model(two_in_two_out(-1), DEVICE, EXACT).create_infer_request()
    tensors, seen = {0: ov.Tensor(ov.Type.f32, [3, 4]), 1: ov.Tensor(ov.Type.f32, [0])}, []
    request.set_output_tensors(tensors)
    for rows in (5, 1):
        request.infer([floats(rows, 4), floats(rows, 4)])
        seen += [tensor.data.copy() for tensor in tensors.values()]
    request.set_output_tensors({0: ov.Tensor(floats(1, 4), shared_memory=True)})
    return seen, raises(lambda: request.infer([X, Y]))


@program
def wrong_output_tensors(api):
    tensors = [*map(ov.Tensor, (floats(1, 4), floats(2, 5), floats(8), X.astype(np.int32))), X.copy(), None]
    wrong = [*({0: tensor} for tensor in tensors), {2: ov.Tensor(X)}, {-1: ov.Tensor(X)}, [ov.Tensor(X)]]
    return [
        raises(partial(compiled.create_infer_request().set_output_tensors, outputs))
        for compiled in (api.compiled, api.core.compile_model(two_in_two_out(-1), DEVICE, EXACT))
        for outputs in wrong
    ]


@program
def the_compiled_model_of_a_request(api):
    """A request keeps its model, which nobody else holds here."""
    request = api.core.compile_model(two_in_two_out(seed=1), DEVICE, EXACT).create_infer_request()
    return [
        (
            type(compiled) is type(api.compiled),
            compiled.get_property("HETERO_NUMBER_OF_SUBMODELS"),
            compiled([X, Y])[compiled.output("middle")],
            compiled.create_infer_request().infer([Y, X])[0],
        )
        for compiled in (request.get_compiled_model(), api.Queue(api.compiled, 1)[0].get_compiled_model())
    ]


@program
def releasing_memory_changes_no_result(api):
    seen = []
    for compiled in (api.compiled, api.core.compile_model(two_in_two_out(-1), DEVICE, EXACT)):
        request = compiled.create_infer_request()
        seen.append(compiled.release_memory())
        shared = request.infer([X, Y], share_outputs=True)[0]
        compiled.release_memory()
        seen += [shared.copy(), request.results[1], request.infer()[0], compiled([Y, X])[0]]
    return seen


@program
def dynamic_shapes(api):
    request = api.core.compile_model(two_in_two_out(-1), DEVICE, EXACT).create_infer_request()
    seen = [request.infer([floats(rows, 4), floats(rows, 4)])[0] for rows in (5, 1, 7)]
    for tensor in request.input_tensors:
        tensor.shape = [3, 4]
        tensor.data[:] = 1
    request.infer()
    return seen, request.get_output_tensor(0).data


@program
def a_batch_of_tensors(api):
    x = named(ops.parameter([2, 4], np.float32), "x")
    x.set_layout(ov.Layout("NC"))
    compiled = api.core.compile_model(labelled(ov.Model([ops.abs(ops.tanh(x))], [x]), ["Abs"]), DEVICE, EXACT)
    request = compiled.create_infer_request()
    request.set_input_tensors([ov.Tensor(X[:1]), ov.Tensor(Y[:1])])
    return (
        request.infer()[0],
        compiled(X)[0],
        str(ov.layout_helpers.get_layout(compiled.input().node.output(0))),
    )


@program
def asynchronous(api):
    request, called = api.compiled.create_infer_request(), []
    request.set_callback(
        lambda data: called.append((data, request.get_output_tensor(0).data.copy())), "first"
    )
    request.start_async([X, Y])
    request.wait()
    request.start_async([Y, X], "second")
    return request.wait_for(10_000), request.wait(), called, request.userdata, request.latency > 0


@program
def queue(api):
    jobs, found, lock = api.Queue(api.compiled, 4), {}, threading.Lock()
    KEPT_QUEUES.append(jobs)

    def done(request, number):
        with lock:
            found[number] = request.get_output_tensor(0).data.copy()

    jobs.set_callback(done)
    for number in range(30):
        jobs.start_async([X * number, Y], number)
    jobs.wait_all()
    return (
        [found[number] for number in range(30)],
        len(jobs),
        len(list(jobs)),
        jobs.is_ready(),
        len(jobs.userdata),
    )


@program
def properties(api):
    config = {
        props.hint.inference_precision: ov.Type.f32,
        "DEVICE_PROPERTIES": {"XCPU": {"INFERENCE_NUM_THREADS": 1}},
    }
    compiled = api.core.compile_model(
        two_in_two_out(), "HETERO", {"MULTI_DEVICE_PRIORITIES": "XCPU,CPU", **config}
    )
    keys = (
        "NETWORK_NAME",
        "HETERO_NUMBER_OF_SUBMODELS",
        props.execution_devices,
        "MULTI_DEVICE_PRIORITIES",
        "LOADED_FROM_CACHE",
    )
    own = compiled.get_property("DEVICE_PROPERTIES")
    return (
        [compiled.get_property(key) for key in (*keys, "SUPPORTED_PROPERTIES")],
        [own["XCPU"]["INFERENCE_NUM_THREADS"], str(own["CPU"]["INFERENCE_PRECISION_HINT"])],
        [
            raises(lambda: compiled.get_property("NOPE")),
            raises(lambda: compiled.set_property({"PERF_COUNT": True})),
        ],
    )


@program
def properties_as_text_and_on_the_core(api):
    api.core.set_property("HETERO", {props.device.priorities: "XCPU,CPU"})
    api.core.set_property("CPU", {"INFERENCE_NUM_THREADS": 1})
    compiled = api.core.compile_model(
        two_in_two_out(), "HETERO", {"DEVICE_PROPERTIES": "{XCPU:{INFERENCE_PRECISION_HINT:f32}}"}
    )
    own = compiled.get_property("DEVICE_PROPERTIES")
    return [str(own[device]["INFERENCE_PRECISION_HINT"]) for device in ("XCPU", "CPU")], own["CPU"][
        "INFERENCE_NUM_THREADS"
    ]


@program
def missing_devices(api):
    x = ops.parameter([2], np.float32)
    model = ov.Model([ops.relu(x)], [x])
    return [
        raises(lambda name=name: api.core.compile_model(model, name))
        for name in ("HETERO:NOPE,CPU", "HETERO")
    ]


@program
def query(api):
    return sorted(api.core.query_model(two_in_two_out(), "HETERO:CPU,XCPU").values())


@program
def profiling(api):
    request = api.core.compile_model(
        two_in_two_out(), DEVICE, {**EXACT, "PERF_COUNT": True}
    ).create_infer_request()
    request.infer([X, Y])
    return sorted(info.node_name for info in request.profiling_info if info.node_name[-3:] in (": a", ": c"))


@program
def runtime_model(api):
    model = api.compiled.get_runtime_model()
    kinds = [
        op.get_rt_info()["layerType"].astype(str)
        for op in model.get_ordered_ops()
        if op.get_type_name() == "ExecutionNode"
    ]
    return len(model.inputs), len(model.outputs), kinds.count("FullyConnected")


@program
def export_and_import(api):
    stream = io.BytesIO()
    api.compiled.export_model(stream)
    forms = (api.compiled.export_model(), stream.getvalue())
    imported = [api.core.import_model(form, DEVICE, EXACT) for form in forms]
    return [(each([X, Y])["alias"], each.get_property("HETERO_NUMBER_OF_SUBMODELS")) for each in imported]


@program
def other_devices_are_openvinos(api):
    compiled = api.core.compile_model(two_in_two_out(), "CPU", EXACT)
    return (
        type(compiled).__name__,
        type(compiled).__module__,
        type(api.Queue(compiled, 1)).__module__,
        api.core.available_devices,
    )


def assert_same(ours, theirs):
    if isinstance(theirs, np.ndarray):
        assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda function: function.__name__)
def test_the_same_program(run):
    said = []
    for module in (partitioner, ov):
        core = with_second_cpu(module.Core())
        compiled = core.compile_model(two_in_two_out(), DEVICE, EXACT)
        said.append(run(SimpleNamespace(core=core, compiled=compiled, Queue=module.AsyncInferQueue)))
    assert_same(*said)
