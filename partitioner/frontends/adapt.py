"""Defines `adapt()`, which returns a model as rules have rewritten it, for use without partitioner."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from onnx import ModelProto

from affinity.rules import Rule
from runtime import reference_backend
from runtime.onnx_model import embed_weights

from ..core.errors import ModelError, UnsupportedError
from ..core.plan import PlanData
from ..core.problem import Problem
from ..core.target import Target
from ..devices import Backends, DeviceList, resolve_devices
from ..driver import Driver, read_model
from ..model.formats import format_of
from ..model.onnx.export import plain_model
from ..model.onnx.load import OnnxInput
from ..model.signature import Samples, checked_samples, listed_samples
from ..report.adaptation import adaptation
from ..report.schema import Adaptation
from ..report.unsolved import unsolved
from .arguments import checked_options, mapping

METADATA_KEY = "partitioner.adapt"


def adapt(
    model: OnnxInput,
    devices: DeviceList,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    constants: Mapping[str, Any] | None = None,
    affinity: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    samples: Samples | None = None,
    rules: Sequence[Rule] = (),
    rewrite: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
) -> ModelProto:
    """Return a copy of an ONNX model in which rules have rewritten what `devices` refuse.

    The result is plain ONNX with all its weights inside, and has the model's inputs, outputs and metadata.
    One more entry of its metadata, `partitioner.adapt`, lists as JSON what changed and what still blocks.
    A node that no listed device takes is in that list, and is no error. The arguments are `partition()`'s.
    """
    proto, _ = adapted(
        model, devices, shapes, constants, affinity, tolerance, samples, rules, rewrite, cache_dir
    )
    return embed_weights(proto)


def adapted(
    model: OnnxInput,
    devices: DeviceList,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    affinity: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    samples: Samples | None = None,
    rules: Sequence[Rule] = (),
    rewrite: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
) -> tuple[ModelProto, Adaptation]:
    """Return the adapted model, whose external weights stay in their files, and the list of changes."""
    if format_of(model) != "onnx":
        raise ModelError(
            "Only ONNX models are adapted, since the rules are written for ONNX. Pass the ONNX file."
        )
    options = checked_options(affinity, "fewest", "priority", tolerance, False, rewrite, rules)
    constants, driver = mapping("constants", constants, "{'sr': 16000}"), Driver(Backends(), cache_dir)
    listed, _ = resolve_devices(devices, "onnx", strict=True, backends=driver.backends)
    read = read_model(model, mapping("shapes", shapes, "{'input': [1, 576]}"), constants)
    given = checked_samples(read, listed_samples(samples), ignored=constants)
    plan, notes = _compiled(Problem(read, _with_a_fallback(listed, driver), options), given, driver)
    found = adaptation(plan, [target.name for target in listed], notes)
    rewritten: Any = plan.model
    return _with_the_list(plain_model(rewritten), found), found


def _with_a_fallback(listed: tuple[Target, ...], driver: Driver) -> tuple[Target, ...]:
    """Add the reference as the last device, to run what still blocks, unless it is listed."""
    name = reference_backend("onnx").capabilities.name
    if any(target.name == name for target in listed):
        return listed
    return listed + resolve_devices(name, "onnx", strict=True, backends=driver.backends)[0]


def _compiled(
    request: Problem, samples: Sequence[Mapping[str, Any]], driver: Driver
) -> tuple[PlanData, list[str]]:
    """Return the plan that compiles. If even the reference lacks an op, return the verdicts and a note."""
    try:
        return driver.compile(driver.plan(request, samples)).plan, []
    except UnsupportedError as error:
        problem = error.problem
        is_whole = problem and (problem.original or problem.model) is request.model
        if (
            not is_whole or request.options.tolerance is not None
        ):  # A tolerance that was not measured is not met.
            raise
        cause = str(error).splitlines()[0]
        return unsolved(problem), [f"{cause} So the result was not compiled, and more of it may block."]


def _with_the_list(proto: ModelProto, found: Adaptation) -> ModelProto:
    """Store the list in the model's metadata. That of an earlier call stays, since its bounds still hold."""
    entry = next((each for each in proto.metadata_props if each.key == METADATA_KEY), None)
    if entry is not None:
        with suppress(msgspec.DecodeError):
            found.earlier = msgspec.json.decode(entry.value, type=Adaptation)
    (entry or proto.metadata_props.add(key=METADATA_KEY)).value = msgspec.json.encode(found).decode()
    return proto
