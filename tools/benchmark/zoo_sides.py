"""One model on one device, as we split it and as ONNX Runtime does. Each side serves in a child process."""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import partitioner
import runtime
from partitioner.core.model import Model
from partitioner.driver import read_model
from partitioner.model.reference import Reference
from partitioner.planning.collect import collect
from partitioner.planning.work import operations
from partitioner.verify.error import relative_error
from runtime.backends.ort import providers

from .child import timed

Arrays = Mapping[str, np.ndarray]

_HOST = "ORT:CPU"
_RENAMED = re.compile(r"(_token_\d+)+$")
_WARM_UP = """<ir_version: 8, opset_import: ["": 17]>
    warm_up (float[1, 4] x) => (float[1, 4] y) { a = Add(x, x) y = Erf(a) }"""


class _Side:
    """`build` is timed, and starts from the file's path. The other methods describe what it built."""

    serves = True

    def __init__(self, path: Path, inputs: Arrays, device: str) -> None:
        self.path, self.inputs, self.device = path, inputs, device
        self.shapes = {name: value.shape for name, value in inputs.items()}
        unsplit = onnxruntime.InferenceSession(path, providers=[providers.CPU])
        self.expected = unsplit.run(None, inputs)
        runtime.open_backend(device)
        self._warm_up()

    def build(self) -> float:
        seconds, self.built = timed(self._build)
        return seconds

    def errors(self) -> list[float]:
        """The error of each output, against the unsplit model on ONNX Runtime's CPU."""
        return [relative_error(*pair) for pair in zip(self._run(), self.expected, strict=True)]

    def _warm_up(self) -> None:
        """Load the code that `_build` needs, so that imports stay outside the clock."""

    def _build(self) -> Any:
        raise NotImplementedError

    def _run(self) -> list[np.ndarray]:
        raise NotImplementedError


class Ours(_Side):
    def _warm_up(self) -> None:
        partitioner.partition(onnx.parser.parse_model(_WARM_UP), [self.device, _HOST]).compile()

    def _build(self) -> Any:
        return partitioner.partition(
            self.path, [self.device, _HOST], shapes=self.shapes, specialize=False
        ).compile()

    def _run(self) -> list[np.ndarray]:
        return list(self.built(self.inputs).values())

    def split(self) -> dict[str, Any]:
        plan = self.built.plan
        left = {name: each.op for name, each in plan.placements.items() if each.decision.device == _HOST}
        return {
            "pieces": (sum(each.device != _HOST for each in plan.subgraphs), len(plan.subgraphs)),
            "share": share_of_arithmetic(plan.model, self.inputs, left),
            "left": Counter(left.values()),
            "rewritten": sum(outcome.kind == "rewritten" for outcome in plan.outcomes.values()),
        }


class Theirs(_Side):
    """A default `InferenceSession`, with the provider and the provider options that our backend uses."""

    def _warm_up(self) -> None:
        self.provider = providers.find(self.device.removeprefix("ORT:"), {}, False)
        self._session(onnx.parser.parse_model(_WARM_UP).SerializeToString())

    def _build(self) -> Any:
        return self._session(self.path)

    def _run(self) -> list[np.ndarray]:
        return self.built.run(None, self.inputs)

    def _session(self, model: Path | bytes) -> onnxruntime.InferenceSession:
        options, chosen = onnxruntime.SessionOptions(), None
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self.provider.ep_device is None:
            chosen = [(self.provider.name, self.provider.options)]
        else:
            options.add_provider_for_devices([self.provider.ep_device], self.provider.options)
        # With fallback, a provider that fails to compile would be dropped for the CPU without an error.
        return onnxruntime.InferenceSession(model, options, chosen, enable_fallback=False)

    def split(self) -> dict[str, Any]:
        """Count the pieces and the work in the graph that ONNX Runtime's partitioner saw.

        The CPU's nodes, and those of a provider with kernels of its own, are never joined into pieces. They
        count as the fewest subgraphs that their placement allows, which is the kindest count.
        """
        parts = self.built.get_provider_graph_assignment_info()
        taken = [part.get_nodes() for part in parts if part.ep_name != providers.CPU]
        on_cpu = [node for part in parts if part.ep_name == providers.CPU for node in part.get_nodes()]
        left = {name for node in on_cpu for name in (node.name, _RENAMED.sub("", node.name))}
        with tempfile.TemporaryDirectory() as folder:
            model = read_model(self._as_partitioned(Path(folder, "model.onnx")), {}, {})
            share = share_of_arithmetic(model, self.inputs, left) if taken else 0.0
        graph = model.graph
        labels = [
            -1 if copied else int(name not in left)
            for name, copied in zip(graph.names, graph.copied, strict=True)
        ]
        fewest = [labels[nodes[0]] for nodes in collect(graph.predecessors, labels).subgraphs]
        compiles = any(len(nodes) > 1 for nodes in taken)
        on_device = len(taken) if compiles or not taken else fewest.count(1)
        return {
            "pieces": (on_device, on_device + max(fewest.count(0), bool(on_cpu))),
            "share": share,
            "left": Counter(node.op_type for node in on_cpu),
        }

    def _as_partitioned(self, path: Path) -> Path:
        """Write the model as it is after the basic optimisations, which run before nodes get providers."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        onnxruntime.InferenceSession(self.path, options, [providers.CPU])
        return path


def share_of_arithmetic(model: Model, inputs: Arrays, left: Collection[str]) -> float:
    """The share of a model's operations outside the nodes `left`. Open dimensions get their real sizes."""
    graph, types = model.graph, list(model.graph.types)
    written = {value for node in graph.placed for value in graph.writes[node] if value >= 0}
    open_ = sorted(value for value in written if types[value].kind == "tensor" and not types[value].static)
    found = Reference(model).run(inputs, [graph.value_names[value] for value in open_])
    for value, array in zip(open_, found, strict=True):
        types[value] = replace(types[value], shape=array.shape)
    work = {graph.names[node]: operations(graph, node, types) for node in graph.placed}
    return sum(amount for name, amount in work.items() if name not in left) / sum(work.values())
