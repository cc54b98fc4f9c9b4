"""Decides, for every input and output of every step, whether it becomes half."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ..weights import SMALL_BYTES, tensor_type
from .halves import HalfType
from .schemas import half_slots
from .sensitive import MOVERS, masked_stretches
from .typed_graph import PORT, Step, TypedGraph, Use, Value, spread

MARK = "partitioner.float32"
"""The key, in a node's metadata, of the reason why it stayed float32. A later conversion respects it."""


@dataclass(frozen=True)
class Choice:
    """The choice of what becomes half. `half` has the uses that read half and the values written in half."""

    half: set[Use | Value]
    either: set[Use]
    """The uses that take a value in whichever type it was written."""
    kept: dict[Step, str]
    """The steps that read or write float32 and stay so, each with the reason."""


def marked_steps(typed_graph: TypedGraph) -> dict[Step, str]:
    """Return the steps that an earlier conversion kept in float32, each with the reason."""
    return {
        step: mark.value
        for step in typed_graph.steps
        for mark in step.node.metadata_props
        if mark.key == MARK
    }


def with_bodies(typed_graph: TypedGraph, named: Mapping[Step, str]) -> dict[Step, str]:
    """Return the `named` steps and all steps in their bodies, which get the reason of their holder."""
    kept = dict(named)
    for step in typed_graph.steps:
        if step.holder in kept and step not in kept:
            kept[step] = kept[step.holder]
    return kept


def decide(
    typed_graph: TypedGraph, half: HalfType, keep: Mapping[Step, str], half_ports: Collection[str]
) -> Choice:
    """Choose all that may become half. `keep` stays float32, as does what would only add casts around it.

    Of the model's inputs and outputs, those named in `half_ports` become half. O(nodes + edges).
    """
    slots: dict[Step, list[Use | Value]] = {}
    kept: dict[Step, str] = {}
    for step in typed_graph.steps:
        if any(value.is_float for value in (*step.writes, *(use.value for use in step.reads))):
            found = keep.get(step) or half_slots(step, typed_graph.opsets, half)
            if isinstance(found, str):
                kept[step] = found
            else:
                slots[step] = found
    ports: list[Use | Value] = [
        *(value for value in typed_graph.inputs if value.is_float and value.name in half_ports),
        *(use for use in typed_graph.outputs if use.value.is_float and use.value.name in half_ports),
    ]
    either = {
        use
        for step in slots
        for use in step.reads
        if step.op in ("Shape", "Size", "EyeLike") or (step.op == "Cast" and not use.value.constant)
    }
    choice = Choice({*ports, *(slot for found in slots.values() for slot in found)} - either, either, kept)

    def keep_in_fp32(steps: Iterable[Step], reason: str) -> None:
        for step in steps:
            if step in slots and step not in kept:
                kept[step] = reason
                choice.half.difference_update(slots[step])
                either.difference_update(step.reads)

    float_sources = _float_sources(typed_graph)
    for _ in range(2):  # What one rule keeps in float32 can make the others keep more.
        for step in reversed(float_sources):
            if not _wanted_in_half(step, choice):
                keep_in_fp32([step], "it is read in float32")
        keep_in_fp32(
            masked_stretches(kept, half), f"it carries a float32 constant beyond the range of {half.dtype}"
        )
        keep_in_fp32(_bridges(typed_graph, choice), "it only moves data between float32 values")
    return choice


def _float_sources(typed_graph: TypedGraph) -> list[Step]:
    """Return the steps that create floats, and should do so in the type that their readers want."""
    found = []
    constant = {value for value in typed_graph.values if value.constant}
    for step in typed_graph.steps:
        floats = [use.value for use in step.reads if use.value.is_float]
        small = all(not v.stored or tensor_type(v.stored).nbytes <= SMALL_BYTES for v in floats)
        spreads_constants = step.op in MOVERS and small and constant.issuperset(floats)
        if step.op != PORT and any(value.is_float for value in step.writes):
            if (
                spreads_constants
                or step.op == "ConstantOfShape"
                or all(u.value in constant for u in step.reads)
            ):
                constant.update(step.writes)
                found.append(step)
            elif step.op in ("Cast", "EyeLike"):
                found.append(step)
    return found


def _wanted_in_half(step: Step, choice: Choice) -> bool:
    uses = [use for value in step.writes if value.is_float for use in value.uses if use not in choice.either]
    return bool(uses) and all(use in choice.half for use in uses)


def _bridges(typed_graph: TypedGraph, choice: Choice) -> list[Step]:
    """Return the `MOVERS` that lie on a path of movers from a float32 value to a float32 reader."""
    movers = dict.fromkeys(
        step for step in typed_graph.steps if step.op in MOVERS and step not in choice.kept
    )
    fed = spread(
        (
            step
            for step in movers
            if any(
                use in choice.half and not use.value.constant and use.value not in choice.half
                for use in step.reads
            )
        ),
        lambda step: (reader for reader in step.readers() if reader in movers),
    )
    feeding = spread(
        (
            step
            for step in fed
            if any(
                value.is_float and use not in choice.half and use not in choice.either
                for value in step.writes
                for use in value.uses
            )
        ),
        lambda step: (source for source in step.sources() if source in fed),
    )
    return list(feeding)
