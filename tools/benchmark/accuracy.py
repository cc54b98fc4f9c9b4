"""What half precision saves and costs, and what a tolerance leaves on the NPU."""

from collections.abc import Iterator
from functools import partial

import partitioner
import runtime
from partitioner.passes.objectives.race import race
from partitioner.planning.work import operations
from partitioner.verify.error import relative_error
from tools.models import fetch, sample_inputs

from .child import once, spread, timed
from .speed import direct, fixed


def _half_devices() -> list[tuple[str, str]]:
    """Real accelerators, and a processor with bf16 instructions."""
    import openvino

    found = [(t.name, "fp16") for t in runtime.discover() if t.kind == "GPU" and not t.simulated]
    return found + [("OV:CPU", "bf16")] * (
        "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    )


def _half(name: str, device: str, precision: str) -> list[str]:
    model, inputs = fixed(name)
    devices = [device, "ORT:CPU"]
    full, half = (
        partitioner.partition(model, devices, precision={device: p}, samples=[inputs]).compile()
        for p in ("fp32", precision)
    )
    error = relative_error(half(inputs)[:], direct(model, inputs, "ORT:CPU")())
    return [spread(*race([partial(full, inputs), partial(half, inputs)], 2)), f"{error:.2g}"]


def half_throughput() -> Iterator[list[str]]:
    yield ["Model", "Device", "Throughput over fp32", "Error"]
    devices = once(_half_devices)
    if not devices:
        yield ["any", "none here has half hardware", "unmeasured", ""]
    for device, precision in devices:
        for name in ("minilm", "ppocr_det"):
            yield [name, f"{device} in {precision}", *once(_half, name, device, precision)]


def _conversion(name: str) -> list[str]:
    path, inputs = fetch(name), sample_inputs(name, 1)
    model = partitioner.convert_precision(path, samples=[sample_inputs(name)]).SerializeToString()
    expected = direct(path.read_bytes(), inputs, "ORT:CPU")()
    errors = []
    for device in ("ORT:CPU", "ORT:WEBGPU"):
        shapes = {key: value.shape for key, value in inputs.items()}
        present = device in partitioner.available_devices()
        got = (
            present and partitioner.partition(model, [device, "ORT:CPU"], shapes=shapes).compile()(inputs)[:]
        )
        errors.append(f"{relative_error(got, expected):.2g}" if present else "absent")
    return [f"{len(model) / path.stat().st_size:.0%}", *errors]


def conversion() -> Iterator[list[str]]:
    yield ["Model in fp16", "Size", "Error on ORT:CPU", "On ORT:WEBGPU"]
    for name in ("minilm", "ppocr", "ppocr_cls", "silero"):
        yield [name, *once(_conversion, name)]


def _tolerance(name: str, bound: float) -> list[str]:
    model, _ = fixed(name)
    samples = [sample_inputs(name, seed) for seed in range(4)]
    seconds, plan = timed(
        lambda: partitioner.partition(model, ["ORT:QNN", "CPU"], tolerance=bound, samples=samples)
    )
    compiled, graph, found = plan.compile(), plan.graph, plan.measured["accuracy"]
    others = [sample_inputs(name, seed) for seed in range(100, 105)]
    unseen = max(relative_error(compiled(each)[:], direct(model, each, "ORT:CPU")()) for each in others)
    work = {node: operations(graph, node) for node in graph.placed}
    kept = sum(
        amount
        for node, amount in work.items()
        if plan.placements[graph.names[node]].decision.device == "ORT:QNN"
    )
    errors = (f"{error:.2g}" for error in (bound, found["before"], found["error"], unseen))
    return [*errors, f"{kept / sum(work.values()):.0%}", str(len(plan.subgraphs)), f"{seconds:.0f} s"]


def tolerance() -> Iterator[list[str]]:
    yield [
        "Model on ORT:QNN",
        "Tolerance",
        "Error before",
        "After",
        "On 5 other inputs",
        "Work left on the NPU",
        "Subgraphs",
        "Search",
    ]
    for name, bound in (
        (("ppocr", 1e-2), ("minilm", 2e-3)) if "ORT:QNN" in once(partitioner.available_devices) else ()
    ):
        yield [name, *once(_tolerance, name, bound)]
