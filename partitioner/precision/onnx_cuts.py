"""Half precision for the submodels of an ONNX model, written into their types."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from runtime import Port, Submodel

from ..formats.onnx.source import OnnxSource
from ..formats.onnx.weights import all_tensors, is_external
from ..passes.precision.decide import decide, with_bodies
from ..passes.precision.flow import PORT, Flow, read_flow
from ..passes.precision.halves import Half, half_named
from ..passes.precision.narrow import Spill
from ..passes.precision.rewrite import rewrite

_STAYS = "the plan keeps it in float32"
_flows: WeakKeyDictionary[OnnxSource, Flow] = WeakKeyDictionary()


def flow_of(source: OnnxSource) -> Flow:
    """To read, never to rewrite."""
    if source not in _flows:
        _flows[source] = read_flow(source.model)
    return _flows[source]


def settle(
    source: OnnxSource, precision: str, whole: Collection[str], held: Collection[str]
) -> tuple[set[str], list[str]]:
    """The nodes that stay float32 and the values that cross in half, if `whole` and `held` stay so."""
    flow, graph = flow_of(source), source.graph
    keep = with_bodies(flow, {step: _STAYS for step in flow.steps if step.node.name in whole})
    keep |= {step: _STAYS for step in flow.steps if step.node.name in held and step.op != PORT}
    choice = decide(flow, half_named(precision), keep, ())
    copied = {
        name for name, copied in zip(graph.names, graph.copied, strict=True) if copied and name not in held
    }
    crossing = [
        value.name
        for value in flow.scopes[0].values.maps[0].values()
        if value in choice.half and all(use in choice.half or use in choice.either for use in value.uses)
    ]
    # Each copy of a constant node takes the type that its own readers want.
    return {step.node.name for step in choice.kept if step.op != PORT} - copied, crossing


def converted(
    submodel: Submodel,
    half: Half,
    kept: Collection[str],
    crossing: Collection[str] | None = None,
    spill: Spill | None = None,
) -> Submodel:
    """Takes over a fresh cut. Its float32 ports become half if they are `crossing`; all do by default."""
    ports = (*submodel.inputs, *submodel.outputs)
    halved = {p.name for p in ports if _is_float(p) and (crossing is None or p.name in crossing)}
    flow = read_flow(submodel.model)
    keep = {step: _STAYS for step in flow.steps if step.node.name in kept and step.op != PORT}
    rewrite(flow, decide(flow, half, keep, halved), half, spill)
    inputs, outputs = (
        tuple(replace(port, dtype=half.dtype) if port.name in halved else port for port in side)
        for side in (submodel.inputs, submodel.outputs)
    )
    return Submodel(submodel.format, submodel.model, inputs, outputs)


def converter() -> Callable[[Submodel, str, Collection[str], Collection[str]], Submodel]:
    """Half copies of external weights go to a temporary file, which lasts as long as the result."""

    @cache
    def scratch() -> tuple[Spill, object]:
        folder = tempfile.TemporaryDirectory(prefix="partitioner-", ignore_cleanup_errors=True)
        return Spill(Path(folder.name, "half.bin").resolve()), folder

    def convert(
        submodel: Submodel, precision: str, kept: Collection[str], crossing: Collection[str]
    ) -> Submodel:
        spill = scratch()[0] if any(map(is_external, all_tensors(submodel.model))) else None
        return converted(submodel, half_named(precision), kept, crossing, spill)

    return convert


def _is_float(port: Port) -> bool:
    return port.kind == "tensor" and port.dtype == "float32"
