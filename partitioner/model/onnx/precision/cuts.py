"""Gives the submodels of an ONNX model half precision, by writing it into their types."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from runtime import Port, Submodel
from runtime.onnx_model import all_tensors, is_external

from ....plumbing.files import TemporaryFolder
from ...half_precision import Converter, HalfChoice, with_half_ports
from ..model import OnnxModel
from .conversion import forced_steps
from .decide import decide, with_bodies
from .halves import HalfType, half_named
from .narrow import SpillFile
from .ranges import measure_ranges
from .rewrite import rewrite
from .typed_graph import PORT, TypedGraph, read_typed_graph

_STAYS = "the plan keeps it in float32"
_typed_graphs: WeakKeyDictionary[OnnxModel, TypedGraph] = WeakKeyDictionary()


def typed_graph_of(model: OnnxModel) -> TypedGraph:
    """Return the typed graph of a model. It is cached and shared, so it must never be rewritten."""
    if model not in _typed_graphs:
        _typed_graphs[model] = read_typed_graph(model.proto)
    return _typed_graphs[model]


def out_of_range(model: OnnxModel, precision: str, samples: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return measure_ranges(model.proto, samples, half_named(precision)).nodes


def choose(model: OnnxModel, precision: str, out_of_range: Mapping[str, str]) -> HalfChoice:
    half, typed_graph = half_named(precision), typed_graph_of(model)
    forced = forced_steps(typed_graph, half, out_of_range)
    choice = decide(typed_graph, half, forced, ())
    slots = choice.half | choice.either
    return HalfChoice(
        {s.outermost().node.name for s in typed_graph.steps if not slots.isdisjoint([*s.reads, *s.writes])},
        {step.node.name: reason for step, reason in choice.kept.items() if step.op != PORT},
        {step.node.name: reason for step, reason in forced.items() if step.op != PORT},
    )


def convert_probe(probe: Submodel, precision: str) -> Submodel:
    return converted(probe, half_named(precision), ())


def settle(
    model: OnnxModel, precision: str, fp32_nodes: Collection[str], forced: Collection[str]
) -> tuple[set[str], list[str]]:
    """Return all nodes that stay float32 if the given ones do, and the values that cross in half."""
    typed_graph, graph = typed_graph_of(model), model.graph
    keep = with_bodies(
        typed_graph, {step: _STAYS for step in typed_graph.steps if step.node.name in fp32_nodes}
    )
    keep |= {step: _STAYS for step in typed_graph.steps if step.node.name in forced and step.op != PORT}
    choice = decide(typed_graph, half_named(precision), keep, ())
    copied = {
        name for name, copied in zip(graph.names, graph.copied, strict=True) if copied and name not in forced
    }
    crossing = [
        value.name
        for value in typed_graph.scopes[0].values.maps[0].values()
        if value in choice.half and all(use in choice.half or use in choice.either for use in value.uses)
    ]
    # Each copy of a constant node takes the type that its own readers want.
    return {step.node.name for step in choice.kept if step.op != PORT} - copied, crossing


def converted(
    submodel: Submodel,
    half: HalfType,
    kept: Collection[str],
    crossing: Collection[str] | None = None,
    spill: SpillFile | None = None,
) -> Submodel:
    """Convert a fresh submodel, which is used up. Its float32 ports in `crossing`, or all, become half."""
    ports = (*submodel.inputs, *submodel.outputs)
    halved = {p.name for p in ports if _is_float(p) and (crossing is None or p.name in crossing)}
    typed_graph = read_typed_graph(submodel.model)
    keep = {step: _STAYS for step in typed_graph.steps if step.node.name in kept and step.op != PORT}
    rewrite(typed_graph, decide(typed_graph, half, keep, halved), half, spill)
    return with_half_ports(submodel, halved, half.dtype)


def converter() -> Converter:
    """Return a converter. Its half copies of external weights go to a file that lasts as long as it does."""

    @cache
    def scratch() -> tuple[SpillFile, object]:
        folder = TemporaryFolder()
        return SpillFile(folder.path / "half.bin"), folder

    def convert(
        submodel: Submodel, precision: str, kept: Collection[str], crossing: Collection[str]
    ) -> Submodel:
        spill = scratch()[0] if any(map(is_external, all_tensors(submodel.model))) else None
        return converted(submodel, half_named(precision), kept, crossing, spill)

    return convert


def _is_float(port: Port) -> bool:
    return port.type.kind == "tensor" and port.type.dtype == "float32"
