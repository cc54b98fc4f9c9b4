"""The way of a model: read, prepare, ask the devices, assign, collect and check."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .debug.watch import watching
from .devices import DeviceList, resolve_devices
from .feed import Samples, checked_samples, listed_samples
from .formats.reading import format_of, read_source
from .plan import Plan
from .planning.ask import Asker
from .planning.notes import warn_of
from .planning.options import checked_options, configured, mapping
from .planning.pose import pose
from .planning.solve import solve


def partition(
    model: Any,
    devices: DeviceList = "CPU",
    *,
    affinity: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    strategy: str = "fewest",
    objective: str = "priority",
    precision: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    samples: Samples | None = None,
    memory: Mapping[str, int | str] | None = None,
    strict: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Plan:
    """Decide which node of `model` runs where, and cut it into subgraphs. `model` is not changed.

    Args:
        model: A path (`.onnx`, `.xml`), bytes, an `onnx.ModelProto` or an `openvino.Model`.
        devices: By priority: names, `Device` objects or paths of profiles.
        affinity: Pins, from a node's name, a glob or `op:Type` to a device.
        shapes: Fixes the shapes of inputs.
        constants: Fixes the values of inputs, which then leave the signature.
        strategy: `fewest`, or `connected` for HETERO's scheme.
        objective: `priority`, `latency` or `throughput`.
        precision: `fp16` or `bf16`, by device.
        tolerance: The error to stay within on `samples`.
        samples: Typical inputs, to measure errors, ranges and times on.
        memory: Budgets by device, such as `6 GiB`.
        strict: Raise if a device is missing, or if a node that it claimed fails to compile.
        cache_dir: Keeps support answers, the plan and compiled blobs.
    """
    with watching() as watch:
        options = checked_options(affinity, strategy, objective, tolerance, strict)
        shapes = mapping("shapes", shapes, "{'input': [1, 576]}")
        constants = mapping("constants", constants, "{'sr': 16000}")
        targets, missing = resolve_devices(devices, format_of(model), strict=strict)
        targets = configured(targets, missing, precision, memory)
        source = read_source(model, shapes, constants, targets)
        given = checked_samples(source, listed_samples(samples), ignored=constants)
        watch.problem = pose(source, Asker(targets, options, missing), given, cache_dir)
        watch.plan = plan = solve(watch.problem)
    warn_of(plan)
    return plan
