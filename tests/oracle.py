"""Small models from text, and the unsplit model on ONNX Runtime as the judge of every result."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

import partitioner
from partitioner import Device
from partitioner.verify.error import relative_error

A, B = Device("A", "ORT:CPU"), Device("B", "ORT:CPU")
CPUS = ["OV:CPU", "ORT:CPU"]


def parse(text, opset=21, **weights):
    """A model from `onnx.parser` text. A node without a name is called after its first output."""
    domains = f'"": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items())
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            node.name = node.name or node.output[0]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model


def session(model):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(data, options, ["CPUExecutionProvider"])


def unsplit(model, inputs):
    return session(model).run(None, inputs)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def check(model, inputs, devices=(A, B), bound=1e-5, **arguments):
    """Partition, compile and run, assert the unsplit result, and give the plan that ran."""
    compiled = partitioner.partition(model, devices, **arguments).compile()
    given = {name: value for name, value in inputs.items() if name not in arguments.get("constants", ())}
    assert relative_error(compiled(given)[:], unsplit(model, inputs)) <= bound
    return compiled.plan


def cache_of(plan):
    return plan._driver.cache


def program_of(plan):
    return plan.compile()._session.program


def on(**devices):
    """Pins from `A="a1 a2", B="b1"`."""
    return {node: device for device, nodes in devices.items() for node in nodes.split()}


def layout(plan):
    return [subgraph.device for subgraph in plan.subgraphs]


def share(plan, device):
    """The part of the placed nodes that is on `device`."""
    devices = [placement.decision.device for part in plan.walk() for placement in part.placements.values()]
    return devices.count(device) / len(devices)
