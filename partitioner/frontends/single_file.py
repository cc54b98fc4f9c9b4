"""Joins a compiled plan into one ONNX model that ONNX Runtime runs with the same placement."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from onnx import ModelProto

from ..compile.extractor import SubmodelExtractor
from ..compile.program import CompiledProgram
from ..core.errors import OptionError
from ..core.plan import ControlStep, PlanData
from ..driver import Driver
from ..model.onnx.chain import chained
from ..model.onnx.model import OnnxModel

_CPU, _PROVIDERS = "ORT:CPU", "ORT:"


def check_exportable(plan: PlanData) -> None:
    """Raise `OptionError` if ONNX Runtime alone cannot run a plan, as far as that shows before compiling."""
    if plan.model.format != "onnx":
        raise _refused("its model is in OpenVINO's format", "Give the ONNX file")
    if plan.problem.by_shape:
        raise _refused("it is planned for each shape", "Fix the shapes with --shape, or add --no-specialize")
    for step in plan.steps:
        if isinstance(step, ControlStep):
            raise _refused(
                f"partitioner itself drives node {step.node!r} ({step.op})", f"Pin that node to {_CPU}"
            )
        if (target := plan.problem.target(step.device)).standing_in:
            raise _refused(
                f"{target.backend_name} only stands in for {target.name}",
                "Install the runtime of that device",
            )
        if not target.backend_name.startswith(_PROVIDERS):
            raise _refused(
                f"{target.name} is no device of ONNX Runtime",
                f"List {_CPU} or another of its providers instead",
            )


def single_model(program: CompiledProgram, driver: Driver) -> ModelProto:
    """Return a model with the nodes of the CPU's subgraphs, and the EPContext nodes of all others."""
    check_exportable(program.plan)
    return chained(cast(OnnxModel, program.plan.model), _pieces(program, driver))


def _pieces(program: CompiledProgram, driver: Driver) -> Iterator[ModelProto]:
    plan = program.plan
    extractor = SubmodelExtractor(plan)
    compiled = [name for name in plan.problem.devices if plan.problem.target(name).backend_name != _CPU]
    for subgraph, blob in zip(plan.subgraphs, driver.blobs(plan, program, compiled), strict=True):
        if subgraph.device not in compiled:
            yield extractor.submodel(subgraph).model
        elif blob:
            yield ModelProto.FromString(blob.read())
        else:
            raise _refused(
                f"{subgraph.device} gives no EPContext model, which would fix its nodes in place",
                "Use partitioner compile, or partitioner adapt",
            )


def _refused(cause: str, advice: str) -> OptionError:
    return OptionError(f"The plan cannot be exported as one ONNX file, since {cause}. {advice}.")
