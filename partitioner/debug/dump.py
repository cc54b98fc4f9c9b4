"""Writing all that is known of a plan into one folder. No file is named after anything in the model."""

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

from affinity import Decision
from affinity.assign import takers

from .. import progress
from ..errors import OptionError
from ..files import write_atomically
from ..inputs import full_sample
from ..plan import Placement, Plan
from ..planning.cutting import Cutter
from ..planning.problem import Problem
from .blockers import blockers
from .document import document
from .dot import affinity_dot, subgraphs_dot
from .findings import Findings
from .fixes import fixes
from .page import report_html

_SUBMODEL = re.compile(r"subgraph-\d+\.(onnx|onnx\.data|xml|bin)")
_numbers: defaultdict[str, Any] = defaultdict(lambda: itertools.count(1))
_folders: WeakKeyDictionary[Any, dict[str, Path]] = WeakKeyDictionary()


def dump(plan: Plan, folder: str | os.PathLike[str], inputs: Any = None) -> Path:
    """Gives the path of the report. With `inputs`, the plan is also compiled, timed and verified."""
    return write_findings(examine(plan, inputs, folder), folder) / "report.html"


def examine(plan: Plan, inputs: Any, folder: str | os.PathLike[str]) -> Findings:
    if Path(folder).exists() and not Path(folder).is_dir():
        raise OptionError(f"{os.fspath(folder)!r} is a file. Name a folder for the dump.")
    if inputs is None:
        return Findings(plan, blockers(plan), fixes(plan))
    from ..execution.build import Builder
    from .trace import subgraph_seconds
    from .verification import verify

    sample, built = full_sample(plan.problem.source, inputs), Builder().build(plan)
    plan, seconds = built.plan, subgraph_seconds(built, sample)
    return Findings(
        plan, blockers(plan), fixes(plan, sample), verify(plan, sample, None, folder, True), seconds
    )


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
    sites, files = findings.flow.sites, {}
    cutters = {id(site.plan): Cutter(site.plan) for site in sites}
    for site in sites:
        progress.report("Writing submodels", site.index, len(sites))
        cutter = cutters[id(site.plan)]
        written = cutter.source.write(cutter.submodel(site.subgraph), folder / f"subgraph-{site.index:03}")
        files[site.index] = f"{folder.name}/{written.name}"
    return files


def dump_next(folder: str, plan: Plan | None, problem: Problem | None, failure: Exception | None) -> None:
    """A process's first model goes into `folder`, and later ones into `folder/2`, `folder/3` and so on."""
    plan = plan or _unsolved(problem)
    known = _folders.setdefault(plan.problem.source, {}) if plan.problem else {}
    if folder not in known:
        number = next(_numbers[folder])
        known[folder] = Path(folder) if number == 1 else Path(folder, str(number))
    found = examine(plan, None, known[folder]) if plan.problem else Findings(plan)
    write_findings(replace(found, failure=failure), known[folder])


def _unsolved(problem: Any) -> Plan:
    """No steps, and the verdicts if planning came that far."""
    blank = Plan((), (), {}, (), (), {}, {}, {}, {}, (), "fewest", "priority", 0, (), {}, problem)
    if problem is None:
        return blank
    graph, columns, placements = problem.source.graph, problem.columns, {}
    for node in graph.placed:
        able = takers(columns, [node])
        decision = Decision(problem.targets[able[0]].name if able else "", "support", "planning failed")
        verdicts = tuple(column[node] for column in columns)
        placements[graph.names[node]] = Placement(graph.ops[node], graph.origins[node], decision, verdicts)
    inputs, outputs = (
        tuple(graph.value_names[value] for value in side) for side in (graph.inputs, graph.outputs)
    )
    return replace(
        blank,
        devices=tuple(target.planned() for target in problem.targets),
        missing=problem.missing,
        inputs=inputs,
        outputs=outputs,
        types={name: graph.types[graph.value_ids[name]] for name in (*inputs, *outputs)},
        placements=placements,
        fates=graph.fates,
    )
