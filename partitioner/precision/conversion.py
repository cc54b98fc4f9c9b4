"""Converting a whole ONNX model to half precision."""

import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from affinity.pins import Patterns

from .. import progress
from ..errors import ModelError, OptionError, PartitionerWarning, PinError
from ..feed import Samples, listed_samples
from ..formats.onnx.load import OnnxModel, load_model
from ..formats.onnx.save import save_model
from ..formats.onnx.walk import all_nodes
from ..formats.onnx.weights import all_tensors, embed_weights, extent, is_external, tensor_type
from ..passes.inline import History, inline_functions
from ..passes.precision.decide import decide, marked_steps, with_bodies
from ..passes.precision.flow import PORT, Flow, Step, read_flow, spread
from ..passes.precision.halves import Half, half_named
from ..passes.precision.narrow import Spill
from ..passes.precision.opset import raise_opset
from ..passes.precision.rewrite import rewrite
from ..passes.precision.sensitive import sensitive_steps
from ..text import count, listing, size, suggest
from .ranges import Misfits, measure_misfits

_AFTER = "after:"


@dataclass(frozen=True)
class Report:
    """What a conversion did."""

    half: Half
    converted: int
    kept: Mapping[str, str]
    """The nodes that stay float32, each with the reason."""
    weights_before: int
    weights_after: int

    def __str__(self) -> str:
        lines = [
            f"{count(self.converted, 'node')} converted to {self.half.name}, "
            f"{len(self.kept):,} kept in float32.",
            f"Weights: {size(self.weights_before)} before, {size(self.weights_after)} after.",
        ]
        for reason, number in Counter(self.kept.values()).most_common():
            first = next(name for name, own in self.kept.items() if own == reason)
            lines.append(f"  {first!r}{f' and {number - 1:,} more' if number > 1 else ''}: {reason}")
        return "\n".join(lines)


def convert_precision(
    model: OnnxModel,
    precision: str = "fp16",
    keep: str | Iterable[str] = (),
    samples: Samples | None = None,
    keep_io_types: bool = True,
) -> ModelProto:
    """A copy of an ONNX model that computes in `fp16` or `bf16`, with all its weights inside.

    Sensitive stretches stay float32, as do the nodes that `keep` names (a pin's pattern, or `after:` and
    a pattern) and those whose values on `samples` would overflow or vanish. Constants beyond the type's
    range are clamped, with a warning. Local functions are inlined. O(size), plus a run for each sample.
    """
    proto = _load(model)
    _convert(proto, half_named(precision), keep, samples, keep_io_types, None)
    return embed_weights(proto)


def convert_file(
    model: Path, output: Path, precision: str, keep: Iterable[str], samples: Samples, keep_io_types: bool
) -> Report:
    """`convert_precision` from file to file. External weights stay external, and pass through in pieces."""
    half, proto = half_named(precision), _load(model)
    sources = {model.resolve(), *(Path(extent(t)[0]) for t in all_tensors(proto) if is_external(t))}
    if output.is_dir() or not output.parent.is_dir():
        raise OptionError(f"Cannot write {str(output)!r}. Name a file in a folder that exists.")
    if {output.resolve(), output.with_name(f"{output.name}.data").resolve()} & sources:
        raise OptionError(f"Writing {str(output)!r} would replace the float32 model. Choose another name.")
    with tempfile.TemporaryDirectory(prefix=".convert-", dir=output.parent) as folder:
        report = _convert(proto, half, keep, samples, keep_io_types, Spill(Path(folder, "half").absolute()))
        progress.report("Writing the model")
        save_model(proto, output)
    return report


def _load(model: OnnxModel) -> ModelProto:
    is_path = isinstance(model, str | os.PathLike)
    if str(model).lower().endswith(".xml") if is_path else type(model).__module__.startswith("openvino"):
        raise ModelError(
            "Only ONNX models are converted. To run an OpenVINO model in half, give partition() a "
            "precision for each device."
        )
    return load_model(model)


def _convert(
    model: ModelProto,
    half: Half,
    keep: str | Iterable[str],
    samples: Samples | None,
    keep_io_types: bool,
    spill: Spill | None,
) -> Report:
    before = _weight_bytes(model)
    history = inline_functions(model)
    if failure := raise_opset(model, half):
        _warn(f"Some nodes stay float32, since {failure}. Export the model at a higher opset.")
    listed = listed_samples(samples)
    misfits = measure_misfits(model, listed, half) if listed else Misfits({}, {})
    progress.report(f"Converting to {half.name}")
    flow = read_flow(model)
    kept = held_steps(flow, half, misfits.nodes) | _named_steps(flow, keep, history)
    ports = set() if keep_io_types else {port.name for port in (*model.graph.input, *model.graph.output)}
    for name in misfits.ports if ports else ():
        _warn(f"The model's {name!r} stays float32: {misfits.ports[name]}.")
    choice = decide(flow, half, kept, ports - misfits.ports.keys())
    nodes = [step for step in flow.steps if step.op != PORT]
    converted = sum(not choice.half.isdisjoint([*step.reads, *step.writes]) for step in nodes)
    reasons = {step.node.name: choice.kept[step] for step in nodes if step in choice.kept}
    if clamped := rewrite(flow, choice, half, spill):
        _warn(clamp_note(clamped, half))
    return Report(half, converted, reasons, before, _weight_bytes(model))


def held_steps(flow: Flow, half: Half, by_name: Mapping[str, str]) -> dict[Step, str]:
    """What stays float32 unasked: by its structure, by an earlier conversion, or by `by_name`."""
    named = {step: by_name[step.node.name] for step in flow.steps if step.node.name in by_name}
    return named | sensitive_steps(flow, half) | marked_steps(flow)


def clamp_note(clamped: Mapping[str, float], half: Half) -> str:
    return (
        f"Constants beyond the range of {half.dtype} were clamped to {half.largest:g} in size: "
        f"{listing(list(clamped))} (up to {max(clamped.values()):.3g}). That suits masks. If one is a "
        "factor, give samples, so that its readers stay float32."
    )


def _named_steps(flow: Flow, keep: str | Iterable[str], history: History) -> dict[Step, str]:
    typed: Sequence[Any] = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if odd := [pattern for pattern in typed if pattern is not None and not isinstance(pattern, str)]:
        raise OptionError(f"keep takes patterns of nodes, not {odd[0]!r}. Give names, globs or 'op:Type'.")
    nodes = list(all_nodes(flow.model.graph.node))
    held: dict[Step, list[Step]] = {}
    for step in flow.steps:
        if step.holder:
            held.setdefault(step.holder, []).append(step)
    kept: dict[Step, str] = {}
    for pattern in filter(None, typed):
        after = pattern.lower().startswith(_AFTER)
        wanted = pattern[len(_AFTER) :].strip() if after else pattern
        patterns, names = Patterns([wanted]), set()
        for node in nodes:
            origin = history.origins.get(node.name)
            if patterns.matching(node.name, node.op_type, origin, history.fates[origin].op if origin else ""):
                names.add(node.name)
        if not names:
            known = [*(node.name for node in nodes), *(f"op:{node.op_type}" for node in nodes)]
            raise PinError(
                f"keep={pattern!r} matches no node.{suggest(wanted, known) or ' Check its spelling.'}"
            )
        steps = [step for step in flow.steps if step.node.name in names]
        if after:
            first = [reader for step in steps for reader in step.readers() if reader.node.name not in names]
            steps = list(spread(first, lambda step: (*step.readers(), *held.get(step, ()))))
        kept |= dict.fromkeys(steps, f"keep names it by {pattern!r}")
    return with_bodies(flow, kept)


def _weight_bytes(model: ModelProto) -> int:
    return sum(tensor_type(tensor).nbytes for tensor in all_tensors(model))


def _warn(message: str) -> None:
    warnings.warn(message, PartitionerWarning, stacklevel=4)
