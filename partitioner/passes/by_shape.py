"""Decides whether a model with open dimensions is planned again for each set of input shapes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from affinity import Verdict
from affinity.assign import supporting_devices
from affinity.graph import ABSENT, Dimension, Graph

from ..core.errors import OptionError
from ..core.problem import Problem
from ..core.shapes import ByShape, Padding, shapes_kept
from ..model.dimensions import renamed
from ..model.input_axes import by_name, open_inputs
from ..planning.phases import cut_at_open_shapes
from ..planning.pins import pins_of
from ..planning.support import units_to_ask
from ..plumbing.text import count
from .context import Context
from .opset import choose_opset
from .rewrite import rewrite_refusals

_LATER = Verdict(True, "it takes static shapes only, and is asked once a call brings them")


def plan_by_shape(problem: Problem, context: Context) -> Problem:
    """Plan for each shape if the user asks for that, or if open dimensions keep nodes off a device."""
    wishes, graph = problem.options.shapes, problem.graph
    if wishes.specialize is False:
        return problem
    padding = None
    if wishes.buckets:
        from .buckets.check import checked_padding

        # The reference compiles the model several times, which is quick if it can map the weights.
        with tempfile.TemporaryDirectory(prefix="partitioner-", ignore_cleanup_errors=True) as folder:
            padding = checked_padding(problem.model.sharing_weights(Path(folder)), wishes, context.samples)
    elif not (wishes.specialize or any(target.needs_static_shapes for target in problem.targets)):
        return _as_one_plan(problem, "no device needs static shapes")
    opened = open_inputs(graph)
    if not opened and not cut_at_open_shapes(graph, pinned_to_static(problem)):
        return _as_one_plan(problem, "the model's shapes are fixed")
    waiting, stranded = _kept_off(problem)
    if stranded and not all(target.needs_static_shapes for target in problem.targets):
        # A device that takes open dimensions may take these nodes once they are rewritten.
        stranded = stranded if _kept_off(rewrite_refusals(choose_opset(problem, context), context))[1] else []
    if not (wishes.specialize or padding):
        if not waiting:
            return _as_one_plan(problem, "open dimensions keep no node off a device")
        if growing := [s.name for s in graph.states if graph.value_names[s.read] in opened and not stranded]:
            return problem.with_note(
                f"The variable {growing[0]!r} may change its shape in each call, so the model is not "
                "compiled for each shape. specialize=True does that"
            )
    if stranded and wishes.background:
        raise OptionError(
            f"background needs a device for calls to run on meanwhile, and none takes node "
            f"{graph.describe(stranded[0])} with open dimensions. Add CPU to the devices, or drop background."
        )
    problem = replace(
        problem, by_shape=ByShape(padding, bool(stranded), _symbolic(problem) if opened else {})
    )
    for note in _notes(problem, waiting, padding, bool(stranded)):
        problem = problem.with_note(note)
    return _with_placeholders(problem) if stranded else problem


def _as_one_plan(problem: Problem, cause: str) -> Problem:
    """Return a problem that does not go by shape, with a note if the user gave options for that."""
    wishes = problem.options.shapes
    if given := [name for name in ("specialize", "background", "max_shapes") if getattr(wishes, name)]:
        effect = f"{' and '.join(given)} {'have' if given[1:] else 'has'} no effect"
        return problem.with_note(f"One plan serves all calls, since {cause}. So {effect}")
    return problem


def pinned_to_static(problem: Problem) -> set[int]:
    """Return the nodes that are pinned to a device for static shapes."""
    pins = pins_of(problem).items()
    return {node for node, pin in pins if all(problem.targets[at].needs_static_shapes for at in pin.devices)}


def _choices(problem: Problem) -> Iterator[tuple[Sequence[int], list[int], bool]]:
    """Yield each unit with the static devices that it passes over, and whether any device takes it."""
    pins = pins_of(problem)
    for unit in units_to_ask(problem):
        order = next((pins[node].devices for node in unit if node in pins), range(len(problem.targets)))
        able = supporting_devices(problem.support.verdicts, unit)
        first = next((at for at, device in enumerate(order) if device in able), None)
        yield unit, [d for d in order[:first] if problem.targets[d].needs_static_shapes], first is not None


def _kept_off(problem: Problem) -> tuple[list[str], list[int]]:
    """Return the devices that open shapes keep nodes off, and those nodes which have no other device."""
    devices, stranded = set[int](), list[int]()
    for unit, static, taken in _choices(problem):
        if static and any(_is_open(problem.graph, node) for node in unit):
            devices.update(static)
            stranded += [] if taken else unit
    return [problem.devices[at] for at in sorted(devices)], stranded


def _is_open(graph: Graph, node: int) -> bool:
    values = (v for v in (*graph.reads[node], *graph.writes[node]) if v != ABSENT)
    return any(graph.types[v].open for v in values)


def _with_placeholders(problem: Problem) -> Problem:
    """Put the nodes that no device takes on a static device, so that there is a plan to show and to save."""
    waiting: dict[int, list[int]] = {}
    for unit, static, taken in _choices(problem):
        if static and not taken:
            waiting.setdefault(static[0], []).extend(unit)
    for device, nodes in waiting.items():
        problem = problem.with_verdict(problem.devices[device], nodes, _LATER)
    return problem


def _symbolic(problem: Problem) -> dict[str, tuple[Dimension, ...]]:
    """Return the open shapes as formulas of the dimensions that the model names."""
    graph, axes = problem.graph, by_name(problem.graph)
    names = {symbol: name for name, symbol in axes.symbols.items() if symbol.isidentifier()}
    found = {}
    for name, shape in problem.model.symbolic_shapes(axes.formulas).items() if names else ():
        known = graph.types[graph.value_ids[name]]
        if not known.static and known.shape is not None and len(known.shape) == len(shape):
            found[name] = tuple(
                (renamed(new, names) or old) if isinstance(new, str) and not isinstance(old, int) else old
                for old, new in zip(known.shape, shape, strict=True)
            )
    return found


def _notes(
    problem: Problem, waiting: Sequence[str], padding: Padding | None, deferred: bool
) -> Iterator[str]:
    wishes = problem.options.shapes
    cause = (
        f"{', '.join(waiting)} {'take' if waiting[1:] else 'takes'} static shapes only, so the"
        if waiting
        else "The"
    )
    yield (
        f"{cause} model will be planned and compiled for each set of shapes that calls bring, and "
        f"{count(shapes_kept(wishes), 'shape')} will be kept. compiled.plan is the plan of the latest call"
    )
    if deferred:
        yield "No listed device runs the model with open dimensions, so only a call shows whether it can run"
    for each in padding.dimensions if padding else ():
        sizes = ", ".join(map(str, each.sizes))
        yield f"{each.name!r} is padded on the {each.side} to the next of {sizes}. That changes no result"
