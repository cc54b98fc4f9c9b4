"""Saved plans: a manifest and ordinary model files in one folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..devices import Target
from ..errors import SavedPlanError
from ..files import write_atomically
from ..plan import ControlStep, Plan
from ..planning.options import Options
from ..planning.problem import Problem
from ..text import listing
from . import manifest
from .folder import OWN_NAME, Folder, check_files
from .records import plan_of, plan_record


def _files_of(model_format: str) -> Any:
    if model_format == "onnx":
        from . import onnx_files

        return onnx_files
    if model_format == "openvino":
        from . import ir_files

        return ir_files
    raise SavedPlanError(f"its models have the unknown format {model_format!r}")


def save(plan: Plan, folder: str | os.PathLike[str], extra: dict[str, Any] | None = None) -> None:
    """Files are named by content and the manifest comes last, so the folder always holds a whole plan."""
    path, problem, parts = Path(folder), plan.problem, list(plan.walk())
    try:
        _check_free(path)
        path.mkdir(parents=True, exist_ok=True)
        written = Folder(path)
        numbers = {id(part): number for number, part in enumerate(parts)}
        records = []
        for part, models in zip(
            parts, _files_of(problem.source.format).write_models(parts, written), strict=True
        ):
            steps: list[dict[str, Any]] = [dict(files) for files in models.steps]
            for step, files in zip(part.steps, steps, strict=True):
                if isinstance(step, ControlStep):
                    files["bodies"] = {name: numbers[id(body)] for name, body in step.bodies.items()}
            records.append(plan_record(part, steps) | models.rest)
        content = {
            "model_format": problem.source.format,
            "files": written.files,
            "devices": [target.describe() for target in problem.targets],
            "missing": dict(plan.missing),
            "options": asdict(problem.options),
            "plans": records,
            **(extra or {}),
        }
        write_atomically(path / manifest.NAME, manifest.sealed(content))
        for entry in path.iterdir():
            if OWN_NAME.fullmatch(entry.name) and entry.name not in written.files:
                entry.unlink(missing_ok=True)
    except OSError as error:
        raise SavedPlanError(
            f"The plan cannot be saved in {str(path)!r}: {error.strerror or error}. Choose another folder."
        ) from error


def _check_free(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise SavedPlanError(f"{str(path)!r} is a file. Name a new folder, or that of a saved plan.")
    if (path / manifest.NAME).is_file():
        with (path / manifest.NAME).open("rb") as file:
            if manifest.is_manifest(file.read(256)):
                return
    if others := sorted(entry.name for entry in path.iterdir() if not OWN_NAME.fullmatch(entry.name)):
        raise SavedPlanError(
            f"{str(path)!r} holds {listing(others, 3)}, and is not a saved plan. Name a new or empty folder."
        )


def load(folder: str | os.PathLike[str]) -> Plan:
    """Open a plan that `Plan.save` wrote. It needs no original, and its devices open when it is compiled.

    Weights are mapped from the folder, so keep it while the plan is in use.
    """
    return load_with(Path(folder), None)[0]


def load_with(
    path: Path, core: Any, options_for: Callable[[dict[str, Any]], Mapping[str, Any]] = lambda content: {}
) -> tuple[Plan, dict[str, Any]]:
    """The plan, with its OpenVINO devices in `core`, and the whole manifest.

    `options_for` gives, from the manifest, options by device name that go on top of the saved ones.
    """
    path = path.parent if path.name == manifest.NAME and path.is_file() else path
    if not (path / manifest.NAME).is_file():
        raise SavedPlanError(
            f"{str(path)!r} is not a saved plan: it holds no {manifest.NAME}. Check the path."
        )
    with manifest.reading(f"The saved plan {str(path)!r}"):
        content = manifest.opened((path / manifest.NAME).read_bytes())
        files, reader = content["files"], _files_of(content["model_format"])
        check_files(path, files)
        more = options_for(content)
        targets = tuple(
            Target.restore({**each, "options": {**each["options"], **more.get(each["name"], {})}}, core)
            for each in content["devices"]
        )
        options = Options(**content["options"])
        plans: dict[int, Plan] = {}
        for number, record in reversed(list(enumerate(content["plans"]))):  # Bodies come after their holders.
            source = reader.read_source(path, files, record, core)
            bodies = {
                step["node"]: {name: plans[at] for name, at in step["bodies"].items()}
                for step in record["steps"]
                if "bodies" in step
            }
            plans[number] = plan_of(
                record, Problem(source, targets, options, {}, missing=content["missing"]), bodies
            )
        return plans[0], content
