"""Support answers, the plan and compiled blobs, each in a file of its own that ends in its checksum.

A file appears whole or not at all, so processes can share a folder. Whatever goes wrong is a miss.
"""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from affinity import Verdict
from affinity.defects import all_defects
from runtime import Backend, Executable, Refusal, Submodel, Tuning
from runtime.contract import Exports

from ..devices import Target
from ..errors import PartitionerWarning
from ..files import digest, replacing
from ..formats.source import Source
from ..plan import Subgraph
from ..planning.problem import Problem
from ..version import VERSION
from .records import Record, problem_of, problem_record

if TYPE_CHECKING:
    from ..planning.ask import Asker
    from ..planning.cutting import Cutter

_CHECKSUM = 32


def _key(*parts: Any) -> str:
    return digest(json.dumps([VERSION, *parts], sort_keys=True).encode())


def _device(target: Target) -> Any:
    """All that a runtime's answers and blobs depend on. A plugin's own version is among the traits."""
    described = target.describe()
    host = (
        getattr(sys.modules.get("onnxruntime"), "__version__", None)
        if target.backend_name.startswith("ORT:")
        else None
    )
    return [host, *(described[key] for key in ("backend", "options", "own_defaults", "traits"))]


def _content(value: Any) -> Any:
    if isinstance(value, list):
        return [_content(item) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return repr(value.tolist() if isinstance(value, np.ndarray) else value)
    return [value.shape, digest(value.tobytes())]


@dataclass(eq=False)
class Cache:
    """One folder, for one model with one set of wishes."""

    folder: Path
    model: str
    """Covers the graph, the weights, fixed shapes and values, and what decides precision."""
    plan: str
    hit: bool = False
    """The plan was found."""
    compiled_any: bool = False
    _warned: set[str] = field(default_factory=set)
    _known: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        folder: str | os.PathLike[str],
        source: Source,
        asker: Asker,
        samples: Sequence[Mapping[str, Any]],
    ) -> Cache:
        options = replace(asker.options, pins={}) if asker.options.trust_pins else asker.options
        model = _key(source.fingerprint(), [[_content(value) for value in each.values()] for each in samples])
        devices = [[_device(target), {**target.describe(), "typed": None}] for target in asker.targets]
        wishes = asdict(options) | {"pins": list(options.pins.items())}
        return cls(
            Path(folder).expanduser().absolute(), model, _key(model, devices, wishes, repr(all_defects()))
        )

    def answers(self, target: Target, precision: str | None) -> dict[str, Verdict]:
        """What a device has said of any model's nodes, by signature."""
        name = f"answers-{_key(_device(target), precision)}"
        found = {key: Verdict(*fields) for key, fields in (self.recall(name) or {}).items()}
        self._known[name] = len(found)
        return found

    def keep_answers(self, target: Target, precision: str | None, answers: Mapping[str, Verdict]) -> None:
        name = f"answers-{_key(_device(target), precision)}"
        if self._known.get(name) != len(answers):
            self._known[name] = len(answers)
            self.keep(name, {key: astuple(verdict) for key, verdict in answers.items()})

    def times_name(self, target: Target, *about: Any) -> str:
        """The entry for times that were measured on a device."""
        return f"times-{_key(_device(target), target.precision, *about)}"

    def problem(self, source: Source, asker: Asker) -> Problem | None:
        if (record := self.recall(f"plan-{self.plan}")) is None:
            return None
        try:
            problem = self._problem(record, source, asker)
        except (LookupError, TypeError, ValueError):
            self._warn("holds a plan that does not match the model, so the work is done again")
            return None
        self.hit = True
        return problem

    def _problem(self, record: Record, source: Any, asker: Asker) -> Problem:
        if record["lowered"]:
            from ..formats.onnx.read import with_lowered

            source = with_lowered(source, record["lowered"])[0]
        bodies = {
            node: {name: self._problem(held[name], body, asker) for name, body in source.bodies(node).items()}
            for node, held in record["bodies"]
        }
        blank = Problem(
            source, asker.targets, asker.options, {}, bodies=bodies, missing=asker.missing, cache=self
        )
        return problem_of(record, blank, range(len(source.graph)))

    def keep_problem(self, problem: Problem) -> None:
        def whole(part: Problem) -> Record:
            bodies = [
                [node, {name: whole(b) for name, b in held.items()}] for node, held in part.bodies.items()
            ]
            return problem_record(part) | {"bodies": bodies}

        self.keep(f"plan-{self.plan}", whole(problem))

    def compiled(
        self, identity: Any, backend: Backend, cutter: Cutter, step: Subgraph, tuning: Tuning
    ) -> Executable:
        """From its blob if there is one, else compiled now. Raises `Refusal`."""
        target = cutter.problem.target(step.device)
        name = f"blob-{_key(self.model, _device(target), tuning.half, identity)}"
        if blob := self._read(name):
            ports = Submodel(
                cutter.source.format, None, cutter.ports(step.inputs), cutter.ports(step.outputs)
            )
            try:
                return backend.restore(blob, ports, tuning)
            except Refusal as refusal:
                self._warn(
                    f"holds a blob that {step.device} cannot load ({refusal}), so it is compiled again"
                )
        self.compiled_any = True
        executable = backend.compile(cutter.submodel(step), replace(tuning, export=True))
        if isinstance(executable, Exports) and (blob := executable.export()):
            self._write(name, blob)
        return executable

    def recall(self, name: str) -> Any:
        return json.loads(bytes(data)) if (data := self._read(name)) else None

    def keep(self, name: str, data: Any) -> None:
        self._write(name, json.dumps(data).encode())

    def _read(self, name: str) -> Any:
        try:
            data = np.fromfile(self.folder / name, np.uint8).data
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._warn(f"cannot be read ({error.strerror}), so the work is done again")
            return None
        if digest(data[:-_CHECKSUM]).encode() != bytes(data[-_CHECKSUM:]):
            self._warn("holds a damaged entry, so the work is done again")
            return None
        return data[:-_CHECKSUM]

    def _write(self, name: str, data: bytes) -> None:
        try:
            with replacing(self.folder / name, durable=False) as scratch, scratch.open("wb") as file:
                file.write(data)
                file.write(digest(data).encode())
        except OSError as error:
            self._warn(f"cannot be written ({error.strerror}), so the work will be done again next time")

    def _warn(self, what: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            warnings.warn(f"The cache {str(self.folder)!r} {what}.", PartitionerWarning, stacklevel=1)
