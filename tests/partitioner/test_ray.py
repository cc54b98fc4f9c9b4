"""A local Ray cluster of two nodes."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import partitioner
import runtime
from partitioner import Device, DeviceError
from partitioner.verify.error import relative_error
from tests.openvino_models import accumulator
from tests.oracle import floats, session, unsplit
from tests.random_models import layers

ray = pytest.importorskip("ray")
LEFT, RIGHT = (
    Device("left", "ORT:CPU", resources={"left": 0.1}),
    Device("right", "OV:CPU", resources={"right": 0.1}),
)
MODEL, INPUTS = layers(4, 200)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    from ray.cluster_utils import Cluster

    from runtime.ray.cluster import privately

    with privately():
        nodes = Cluster()
        for name in ("left", "right"):
            nodes.add_node(
                num_cpus=1, resources={name: 1}, object_store_memory=100 * 2**20, include_dashboard=False
            )
        ray.init(nodes.address, logging_level="error")
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def actors(compiled):
    return {
        step.device: step.executable.backend.actor
        for step in compiled._session.program.program.schedule.steps
    }


def inside(actor, function):
    return ray.get(actor.__ray_call__.remote(lambda host: function()))


def test_each_device_runs_on_its_node_with_no_shared_disk(tmp_path, monkeypatch):
    from runtime.ray.backend import Remote

    expected = unsplit(MODEL, INPUTS)
    onnx.save(layers(4, 200)[0], tmp_path / "m.onnx", save_as_external_data=True, location="w")
    compiled = partitioner.partition(tmp_path / "m.onnx", [LEFT, RIGHT], affinity={"?[13]": "right"}).compile(
        executor="ray"
    )
    (tmp_path / "w").write_bytes(b"")
    fetched, fetch = [], Remote.fetch
    monkeypatch.setattr(Remote, "fetch", lambda self: fetched.append(1) or fetch(self))
    result = compiled(INPUTS)
    assert relative_error(result[:], expected) < 1e-5 and result[0].flags.writeable
    assert len(compiled.plan.subgraphs) == 4 and len(fetched) == 1
    offers = {node["NodeID"]: node["Resources"] for node in ray.nodes()}
    for device, actor in actors(compiled).items():
        assert device in offers[inside(actor, lambda: ray.get_runtime_context().get_node_id())]
    for step in compiled._session.program.program.schedule.steps:
        assert (
            sum(ray.get(piece).nbytes for _, piece in ray.get(step.executable.again[0]).pieces)
            == 200 * 200 * 4
        )


def test_a_killed_actor_loses_and_repeats_no_item():
    compiled = partitioner.partition(MODEL, [LEFT, RIGHT], affinity={"?[23]": "right"}).compile(
        executor="ray"
    )
    inputs, results = [{"x": floats(1, 200, seed=seed)} for seed in range(30)], []
    victims = {
        8: inside(actors(compiled)["right"], os.getpid),
        18: inside(actors(compiled)["left"], os.getpid),
    }
    for result in compiled.map(inputs):
        results.append(result[:])
        if len(results) in victims:
            os.kill(victims[len(results)], signal.SIGKILL)
    assert relative_error(results, [session(MODEL).run(None, each) for each in inputs]) < 1e-5
    assert inside(actors(compiled)["right"], os.getpid) != victims[8]


def test_a_stateful_model_raises_instead():
    compiled = partitioner.partition(accumulator(), [Device("own", "OV:CPU")]).compile(executor="ray")
    assert compiled(np.ones(2, np.float32))[0].shape == (2,)
    os.kill(inside(actors(compiled)["own"], os.getpid), signal.SIGKILL)
    with pytest.raises(partitioner.RunError):
        compiled(np.ones(2, np.float32))


def test_a_device_may_exist_only_on_a_worker(monkeypatch):
    def lacking(name, *arguments, really=runtime.open_backend, **more):
        if name == "OV:CPU":
            raise runtime.Unavailable("not on the driver")
        return really(name, *arguments, **more)

    monkeypatch.setattr(runtime, "open_backend", lacking)
    compiled = partitioner.partition(MODEL, [RIGHT], strict=True).compile(executor="ray")
    assert relative_error(compiled(INPUTS)[:], unsplit(MODEL, INPUTS)) < 1e-5


def test_resources_that_the_cluster_lacks_are_an_error():
    plan = partitioner.partition(MODEL, [Device("big", "ORT:CPU", resources={"GPU": 8})])
    with pytest.raises(DeviceError, match="no Ray node has GPU=8"):
        plan.compile(executor="ray")


@pytest.mark.parametrize("joined", [True, False])
def test_the_command_joins_a_cluster_or_starts_one(cluster, joined, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    address, environment = ([cluster.address], {}) if joined else ([], {"RAY_ADDRESS": "local"})
    command = [
        sys.executable,
        "-m",
        "partitioner",
        "run",
        "--ray",
        *address,
        tmp_path / "m.onnx",
        "--pin",
        "m1=ORT:CPU",
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=45, env={**os.environ, **environment}
    )
    assert "float32[1, 200]" in done.stdout, done.stderr
