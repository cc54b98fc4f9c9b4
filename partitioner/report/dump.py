"""Writes the dump, a folder with all that is known of a plan. No file name is taken from the model."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..compile.extractor import SubmodelExtractor
from ..core.errors import OptionError, PartitionerError
from ..core.plan import PlanData
from ..driver import Driver
from ..model.generated_inputs import full_sample
from ..plumbing import progress
from ..plumbing.files import write_atomically
from ..session import Session
from .blockers import blockers
from .document import document
from .dot import affinity_dot, subgraphs_dot
from .findings import Findings
from .fixes import fixes
from .page import report_html
from .trace import subgraph_seconds
from .unsolved import unsolved
from .verification import verify

_SUBMODEL = re.compile(r"subgraph-\d+\.(onnx|onnx\.data|xml|bin)")
_numbers: defaultdict[str, Any] = defaultdict(lambda: itertools.count(1))
_folders: WeakKeyDictionary[Any, dict[str, Path]] = WeakKeyDictionary()


def dump(plan: PlanData, driver: Driver, folder: str | os.PathLike[str], inputs: Any = None) -> Path:
    """Write the dump, and return its report's path. With `inputs`, the plan is also timed and verified."""
    return write_findings(examine(plan, driver, inputs, folder), folder) / "report.html"


def examine(plan: PlanData, driver: Driver, inputs: Any, folder: str | os.PathLike[str]) -> Findings:
    """Gather a plan's findings. With `inputs`, also time and verify it. A culprit goes to `folder`."""
    if Path(folder).exists() and not Path(folder).is_dir():
        raise OptionError(f"{os.fspath(folder)!r} is a file. Name a folder for the dump.")
    if inputs is None:
        return Findings(plan, blockers(plan), fixes(plan, driver))
    sample, context = full_sample(plan.model, inputs), driver.context()
    session = Session(context.build(plan))
    plan, seconds = session.plan, subgraph_seconds(session, sample)
    verification = verify(plan, context, sample, None, folder, always_by_subgraph=True)
    return Findings(plan, blockers(plan), fixes(plan, driver, sample), verification, seconds)


def write_findings(findings: Findings, folder: str | os.PathLike[str]) -> Path:
    path, plan = Path(folder), findings.plan
    findings = replace(findings, files=_write_submodels(findings, path / "submodels"))
    progress.report("Writing the report")
    write_atomically(path / "dump.json", json.dumps(document(findings), indent=1))
    if plan.problem:
        write_atomically(path / "affinity.dot", affinity_dot(plan))
        write_atomically(path / "subgraphs.dot", subgraphs_dot(plan))
    write_atomically(path / "report.html", report_html(findings))
    return path


def _write_submodels(findings: Findings, folder: Path) -> dict[int, str]:
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        if _SUBMODEL.fullmatch(old.name):
            old.unlink()
    sites, files = findings.overview.sites, {}
    extractors = {id(site.plan): SubmodelExtractor(site.plan) for site in sites}
    for site in sites:
        progress.report("Writing submodels", site.index, len(sites))
        extractor = extractors[id(site.plan)]
        written = extractor.model.write(
            extractor.submodel(site.subgraph), folder / f"subgraph-{site.index:03}"
        )
        files[site.index] = f"{folder.name}/{written.name}"
    return files


def dump_next(folder: str, plan: PlanData | None, driver: Driver, failure: PartitionerError | None) -> None:
    """Dump a process's first model into `folder`, and later ones into `folder/2`, `folder/3` and so on."""
    plan = plan or unsolved(failure and failure.problem)
    known = _folders.setdefault(plan.problem.original or plan.model, {}) if plan.problem else {}
    if folder not in known:
        number = next(_numbers[folder])
        known[folder] = Path(folder) if number == 1 else Path(folder, str(number))
    found = examine(plan, driver, None, known[folder]) if plan.problem else Findings(plan)
    write_findings(replace(found, failure=failure), known[folder])
