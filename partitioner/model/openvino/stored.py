"""Writes and reads a plan's OpenVINO IR files. Submodels that read one large weight share a `.bin`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openvino as ov

from affinity.union_find import UnionFind
from runtime.messages import plain_words

from ...core.errors import SavedPlanError
from ...core.plan import PlanData
from ...plumbing.files import file_digest
from ..folder import Folder
from ..onnx.tensor_files import read_value, write_value
from ..stored import ModelFiles, StepFiles, StoredModel, step_submodels
from .merge import merge_openvino
from .model import OpenVinoModel

_WORTH_SHARING = 2**16
_ALIGNMENT = 64
_CHUNK = 2**24


def write_models(plans: Sequence[PlanData], folder: Folder) -> Iterator[ModelFiles]:
    for plan in plans:
        whole = plan.model
        with ExitStack() as stack:
            written = []
            for submodel in step_submodels(plan):
                xml = stack.enter_context(folder.scratch(".xml"))
                stack.callback(xml.with_suffix(".bin").unlink, missing_ok=True)
                written.append(whole.write(submodel, xml.with_suffix("")))
            steps = _keep(written, folder)
        graph = whole.graph
        given = [v for v in graph.inputs if whole.has_default(v)] + [
            v for v in graph.outputs if graph.constant[v]
        ]
        constants = {graph.value_names[value]: write_value(folder, whole.constant(value)) for value in given}
        yield ModelFiles(steps, constants=constants)


def _keep(written: Sequence[Path], folder: Folder) -> list[StepFiles]:
    steps = {}
    for group in _sharing(written):
        if len(group) == 1:
            xml = written[group[0]]
            model, weights = folder.keep(f"step-{group[0]:03}", xml, xml.with_suffix(".bin"))
            steps[group[0]] = StepFiles(model, weights)
            continue
        with folder.scratch(".bin") as scratch:
            texts = _pool([written[number] for number in group], scratch)
            (weights,) = folder.keep("weights", scratch)
        for number, text in zip(group, texts, strict=True):
            steps[number] = StepFiles(folder.put(f"step-{number:03}", ".xml", text), weights)
    return [steps[number] for number in range(len(written))]


def _constants(root: ElementTree.Element) -> Iterator[tuple[ElementTree.Element, int, int]]:
    """Yield each element that points into the `.bin`, with its offset and size."""
    for data in root.iterfind(".//layer/data[@offset][@size]"):
        yield data, int(data.attrib["offset"]), int(data.attrib["size"])


def _sharing(written: Sequence[Path]) -> list[list[int]]:
    """Group the submodels so that those which read the same large weight are together."""
    groups = UnionFind(len(written))
    first_reader: dict[str, int] = {}
    for number, xml in enumerate(written):
        for _, offset, size in _constants(ElementTree.parse(xml).getroot()):
            if size >= _WORTH_SHARING:
                other = first_reader.setdefault(file_digest(xml.with_suffix(".bin"), offset, size), number)
                groups.union(other, number)
    found: dict[int, list[int]] = {}
    for number in range(len(written)):
        found.setdefault(groups.find(number), []).append(number)
    return list(found.values())


def _pool(group: Sequence[Path], pooled: Path) -> list[bytes]:
    """Write each distinct constant of `group` once, and return its members' XML, which points there."""
    offsets: dict[str, int] = {}
    texts = []
    with pooled.open("wb") as file:
        for xml in group:
            root, own = ElementTree.parse(xml).getroot(), xml.with_suffix(".bin")
            with own.open("rb") as source:
                for data, offset, size in _constants(root):
                    if (content := file_digest(own, offset, size)) not in offsets:
                        file.write(bytes(-file.tell() % _ALIGNMENT))
                        offsets[content] = file.tell()
                        source.seek(offset, os.SEEK_SET)
                        for start in range(0, size, _CHUNK):
                            file.write(source.read(min(_CHUNK, size - start)))
                    data.set("offset", str(offsets[content]))
            texts.append(ElementTree.tostring(root, "utf-8", xml_declaration=True))
    return texts


def read_model(folder: Folder, stored: StoredModel, core: Any) -> OpenVinoModel:
    """Merge the files of one plan into its model."""
    core = core or ov.Core()
    paths = [(folder.locate(step.model), folder.locate(step.weights or "")) for step in stored.files.steps]
    constants = {name: read_value(folder, file) for name, file in (stored.files.constants or {}).items()}
    try:
        submodels, outcomes = [core.read_model(*pair) for pair in paths], dict(stored.provenance.outcomes)
        return merge_openvino(
            submodels, stored.inputs, stored.outputs, stored.types, constants, stored.states, outcomes
        )
    except RuntimeError as error:
        raise SavedPlanError(f"OpenVINO cannot read its submodels: {plain_words(error)}") from error
