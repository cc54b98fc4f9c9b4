"""How many subgraphs planning gives, and how its time grows."""

import ctypes
import importlib.util
import os
import random
import re
import statistics
from collections.abc import Iterator
from typing import Any

import partitioner
from partitioner.planning.collect import collect
from tools.benchmark.cases import residual_chain, with_second_cpu
from tools.benchmark.placement import cost_gaps
from tools.models import fetch, sample_inputs

from .child import Child, Failed, once, ratio, status, timed
from .hetero import DEVICE, chain_model

Dag = tuple[list[list[int]], list[int]]


def _counts(device: str) -> tuple[int, int, int, int]:
    import onnx
    import onnxruntime

    import runtime
    from partitioner.model.onnx.fix_inputs import fix_inputs

    path, shapes = fetch("silero"), {key: value.shape for key, value in sample_inputs("silero").items()}
    plan = (
        partitioner.partition(path, [device, "ORT:CPU"], shapes=shapes, constants={"sr": 16000})
        .compile()
        .plan
    )
    ours = [placement.decision.device for placement in plan.placements.values()]
    model = onnx.load(path)
    fix_inputs(model, shapes, {})
    backend: Any = runtime.open_backend(device)
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = backend._session(model, {**backend._provider.options, "graph_optimization_level": level})
    parts = session.get_provider_graph_assignment_info()
    taken = [part for part in parts if part.ep_name != "CPUExecutionProvider"]
    theirs = sum(len(part.get_nodes()) for part in taken) / sum(len(part.get_nodes()) for part in parts)
    pieces = sum(subgraph.device == device for subgraph in plan.subgraphs)
    return pieces, len(taken), round(100 * ours.count(device) / len(ours)), round(100 * theirs)


def against_onnxruntime() -> Iterator[list[str]]:
    """Silero VAD, which has control flow. The zoo compares the models that have none."""
    yield ["Model", "Device", "Pieces on it: ours", "ONNX Runtime's", "Nodes on it: ours", "ONNX Runtime's"]
    for device in (name for name in ("ORT:WEBGPU", "ORT:QNN") if name in once(partitioner.available_devices)):
        try:
            ours, theirs, share, their_share = once(_counts, device)
        except Failed as failure:
            yield ["silero", device, str(failure)[:80], "", "", ""]
            continue
        # A provider with kernels of its own is given single nodes, not pieces.
        pieces = str(theirs) if "QNN" in device else "by node"
        yield ["silero", device, str(ours), pieces, f"{share}%", f"{their_share}%"]


def _chain(nodes: int) -> Dag:
    chain = residual_chain(nodes)
    ids = {name: at for at, (name, *_) in enumerate(chain)}
    return [[ids[o] for o in operands if o in ids] for _, _, operands, _ in chain], [
        int(each[3]) for each in chain
    ]


def _ours(shape: Any, nodes: int, strategy: str = "fewest") -> tuple[float, int]:
    dag = shape(nodes)
    runs = [
        timed(lambda: collect(*dag, strategy=strategy))
        for _ in range(5 if nodes <= 20_000 else 2 if nodes <= 200_000 else 1)
    ]
    return min(seconds for seconds, _ in runs), len(runs[0][1].subgraphs)


def _hetero(nodes: int) -> int:
    import openvino

    os.environ["OPENVINO_HETERO_PERF"] = "1"
    compiled = with_second_cpu(openvino.Core()).compile_model(chain_model(nodes), DEVICE)
    ctypes.CDLL(None).fflush(None)
    return compiled.get_property("HETERO_NUMBER_OF_SUBMODELS")


def _torch_fx(nodes: int) -> tuple[float, int]:
    import torch
    from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
    from torch.fx.passes.operator_support import create_op_support

    graph, chain = torch.fx.Graph(), residual_chain(nodes)
    values = {name: graph.placeholder(name) for name in ("x", "mask")}
    for name, op, operands, _ in chain:
        values[name] = graph.call_function(
            getattr(torch, op.lower()), tuple(values[each] for each in operands)
        )
    graph.output(values[chain[-1][0]])
    apart = {values[name] for name, _, _, second in chain if second}
    support = create_op_support(lambda _, node: node.op == "call_function" and node not in apart)
    module = torch.fx.GraphModule(torch.nn.Module(), graph)
    seconds, found = timed(
        CapabilityBasedPartitioner(module, support, allows_single_node_partition=True).propose_partitions
    )
    return seconds, len(found) + len(apart)


def collector() -> Iterator[list[str]]:
    yield ["Peer", "Nodes", "Its time", "Ours", "Times faster", "Subgraphs: ours, its"]
    with Child(_hetero, 10_000) as child:
        found = re.search(r"split_graph=([\d.]+) ?ms", child.printed())
        assert found, "HETERO printed no time"
        peers = [("HETERO's `split_graph`", 10_000, float(found[1]) / 1e3, child.result)]
    if importlib.util.find_spec("torch"):
        peers.append(("torch.fx's `CapabilityBasedPartitioner`", 4000, *once(_torch_fx, 4000)))
    for peer, nodes, seconds, pieces in peers:
        ours, subgraphs = once(_ours, _chain, nodes)
        yield [
            peer,
            f"{nodes:,}",
            f"{seconds:.1f} s",
            f"{ours * 1e3:.1f} ms",
            f"{seconds / ours:,.0f}",
            f"{subgraphs}, {pieces}",
        ]
    seconds, subgraphs = once(_ours, _chain, 1_000_000)
    yield ["none", "1,000,000", "", f"{seconds:.1f} s", "", f"{subgraphs:,}"]


def _whole(nodes: int) -> tuple[float, int]:
    from onnx import TensorProto, helper

    def model(size: int) -> bytes:
        chain = residual_chain(size)
        made = [
            helper.make_node("Erf" if apart else op, read, [name], name) for name, op, read, apart in chain
        ]
        x, mask, y = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 64]) for n in ("x", "mask", chain[-1][0])
        )
        graph = helper.make_graph(made, "chain", [x, mask], [y])
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
        ).SerializeToString()

    devices = [partitioner.Device("NPU", "OV:CPU", exclude_ops=["Erf"]), "ORT:CPU"]
    partitioner.partition(model(100), devices)
    data, before = model(nodes), status("VmRSS")
    seconds, plan = timed(lambda: partitioner.partition(data, devices))
    assert len(plan.subgraphs) == nodes // 50 + 1
    return seconds, status("VmHWM") - before


def scale() -> Iterator[list[str]]:
    yield ["Whole `partition()`", "10,000 nodes", "100,000 nodes", "Ratio"]
    small, large = zip(*([once(_whole, nodes) for nodes in (10_000, 100_000)] for _ in range(3)), strict=True)
    for at, (label, unit, scaled) in enumerate((("time", "s", 1), ("peak memory added", "MB", 1e6))):
        first, second = ([run[at] for run in runs] for runs in (small, large))
        yield [
            label,
            *(f"{statistics.median(each) / scaled:.3g} {unit}" for each in (first, second)),
            f"{ratio(second, first):.1f}",
        ]


def _wide(nodes: int) -> Dag:
    chance, width = random.Random(0), nodes // 10
    before = [
        [] if n < width else [n - width, chance.randrange(n // width * width - width, n // width * width)]
        for n in range(nodes)
    ]
    return [sorted(set(each)) for each in before], [chance.randrange(2) for _ in range(nodes)]


def _fan(nodes: int) -> Dag:
    return [[], *([0] for _ in range(nodes - 2)), list(range(1, nodes - 1))], [n % 3 for n in range(nodes)]


def _rings(nodes: int) -> Dag:
    return [[n // 4 * 4, n // 4 * 4 + 1] if n % 4 > 1 else [] for n in range(nodes)], [
        n % 2 for n in range(nodes)
    ]


def graph_shapes() -> Iterator[list[str]]:
    yield ["Graph", "Strategy", "20,000 nodes", "200,000 nodes", "Ratio"]
    shapes = {
        "residual chain": _chain,
        "separate rings": _rings,
        "10 wide layers": _wide,
        "one fan-out, 3 devices": _fan,
    }
    for strategy, count in (("fewest", 4), ("connected", 2)):
        for label, shape in list(shapes.items())[:count]:
            small, large = (once(_ours, shape, nodes, strategy)[0] for nodes in (20_000, 200_000))
            yield [
                label,
                f"`{strategy}`",
                f"{small * 1e3:.0f} ms",
                f"{large * 1e3:.0f} ms",
                f"{large / small:.1f}",
            ]


def against_brute_force() -> Iterator[list[str]]:
    yield ["Devices", "Graphs", "Mean above the optimum", "Worst"]
    for devices in (2, 3):
        gaps = once(cost_gaps, devices, 200)
        yield [str(devices), str(len(gaps)), f"{statistics.mean(gaps):.2%}", f"{max(gaps):.1%}"]
