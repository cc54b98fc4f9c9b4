"""The OpenVINO IR files of a plan. Submodels that read the same large weight share one `.bin`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openvino as ov

from runtime.messages import plain_words

from ..collect.dag import members
from ..collect.union_find import UnionFind
from ..errors import SavedPlanError
from ..files import file_digest
from ..formats.openvino import OpenVinoSource, merge_openvino
from ..plan import Plan
from .arrays import read_value, write_value
from .folder import Files, Folder, locate
from .pieces import Models, pieces
from .records import Record, fates_of, types_of

_WORTH_SHARING = 2**16
_ALIGNMENT = 64
_CHUNK = 2**24


def write_models(plans: Sequence[Plan], folder: Folder) -> Iterator[Models]:
    for plan in plans:
        source = plan.problem.source
        with ExitStack() as stack:
            written = []
            for submodel in pieces(plan, source):
                xml = stack.enter_context(folder.scratch(".xml"))
                stack.callback(xml.with_suffix(".bin").unlink, missing_ok=True)
                written.append(source.write(submodel, xml.with_suffix("")))
            steps = _keep(written, folder)
        graph = source.graph
        given = [v for v in graph.inputs if source.has_default(v)] + [
            v for v in graph.outputs if graph.constant[v]
        ]
        constants = {graph.value_names[value]: write_value(folder, source.constant(value)) for value in given}
        yield Models(steps, {"constants": constants})


def _keep(written: Sequence[Path], folder: Folder) -> list[dict[str, str]]:
    steps = {}
    for group in _sharing(written):
        if len(group) == 1:
            xml = written[group[0]]
            model, weights = folder.keep(f"step-{group[0]:03}", xml, xml.with_suffix(".bin"))
            steps[group[0]] = {"model": model, "weights": weights}
            continue
        with folder.scratch(".bin") as scratch:
            texts = _pool([written[number] for number in group], scratch)
            (weights,) = folder.keep("weights", scratch)
        for number, text in zip(group, texts, strict=True):
            steps[number] = {"model": folder.put(f"step-{number:03}", ".xml", text), "weights": weights}
    return [steps[number] for number in range(len(written))]


def _constants(root: ElementTree.Element) -> Iterator[tuple[ElementTree.Element, int, int]]:
    """Each element that points into the `.bin`, with its offset and size."""
    for data in root.iterfind(".//layer/data[@offset][@size]"):
        yield data, int(data.attrib["offset"]), int(data.attrib["size"])


def _sharing(written: Sequence[Path]) -> list[list[int]]:
    """The submodels, in groups that no large weight spans."""
    groups = UnionFind(len(written))
    first_reader: dict[str, int] = {}
    for number, xml in enumerate(written):
        for _, offset, size in _constants(ElementTree.parse(xml).getroot()):
            if size >= _WORTH_SHARING:
                other = first_reader.setdefault(file_digest(xml.with_suffix(".bin"), offset, size), number)
                groups.union(other, number)
    return members(groups.numbered())


def _pool(group: Sequence[Path], pooled: Path) -> list[bytes]:
    """Write each distinct constant of `group` once, and give the XML of its members, pointing there."""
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


def read_source(folder: Path, files: Files, record: Record, core: Any) -> OpenVinoSource:
    """The model of one plan, merged from its files."""
    core = core or ov.Core()
    paths = [[locate(folder, files, step[key]) for key in ("model", "weights")] for step in record["steps"]]
    constants = {name: read_value(folder, files, stored) for name, stored in record["constants"].items()}
    try:
        submodels = [core.read_model(*pair) for pair in paths]
        source = merge_openvino(
            submodels,
            record["inputs"],
            record["outputs"],
            types_of(record),
            constants,
            record["states"],
            core,
        )
    except RuntimeError as error:
        raise SavedPlanError(f"OpenVINO cannot read its submodels: {plain_words(error)}") from error
    source.graph = replace(source.graph, fates=fates_of(record))
    return source
