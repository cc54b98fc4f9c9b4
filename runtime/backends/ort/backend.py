"""Implements the backend for any ONNX Runtime provider."""

import os
import re
import tempfile
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import onnxruntime as ort

from ...contract import Backend, CompileOptions, Refusal, Submodel, Unavailable
from ...messages import captured_output, plain_words, refusal_from
from ...onnx_model import embed_weights, extent, external_tensors, holders, private_copy
from . import providers
from .executable import DeviceExecutable, HostExecutable, OrtExecutable, widen_outputs
from .words import reasons_in

_LEVELS = ort.GraphOptimizationLevel
_AS_WRITTEN = {"graph_optimization_level": _LEVELS.ORT_DISABLE_ALL, "intra_op_num_threads": 1}
_SILENT, _WARNINGS, _VERBOSE = 4, 2, 0
_MOST_EXPORTED_BYTES = 2**30
_ASSIGNMENT = "get_provider_graph_assignment_info"
_MENTION = re.compile(r"node with name '(.+?)'|[Nn]ode,? \(\"?(.+?)(?:\",|\) )|Name:'(.+?)'|Node:(\S+)")
_RENAMED = re.compile(r"(?:_token_\d+)+$")
_COMMON_OPS = """<ir_version: 8, opset_import: ["": 13]>
    common (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y, float[1, 1, 2, 2] z) <float[1, 1, 1, 1] w = {2}>
    { y = Conv(x, w) z = Add(x, x) }"""


class StockSession(ort.InferenceSession):
    """ONNX Runtime's own session, which `partitioner.take_over_sessions` leaves alone."""


class _LeftToCpu(Refusal):
    """The provider left nodes to the CPU. `ops` gives each node's op at that point, after any fusion."""

    ops: dict[str, str]


class OrtBackend(Backend):
    """The backend for one provider, which must take every node: ONNX Runtime's fallback to CPU is refused.

    An option goes to the provider, unless it names a field of `SessionOptions` or has a dot in it, as
    the keys of the session's configuration do.
    """

    def __init__(self, provider: providers.Provider) -> None:
        self._provider = provider
        self.capabilities = provider.capabilities
        self._first_session = None
        if provider.name != providers.CPU or provider.options:
            # The session is kept so that the hardware's driver stays loaded.
            self._first_session = self._prove_loadable()

    def query(self, submodel: Submodel) -> None:
        # The basic level folds the nodes that are fed by constants alone, as compiling will.
        on_cpu = self._provider.name == providers.CPU
        level = _LEVELS.ORT_DISABLE_ALL if on_cpu else _LEVELS.ORT_ENABLE_BASIC
        light = {"intra_op_num_threads": 1, "session.disable_prepacking": 1}
        settings = {"graph_optimization_level": level, **light}
        if submodel.format == "onnx" and len(submodel.model.graph.node) > 1:  # One node is quick to compile.
            settings |= self._provider.question_options
        try:
            self._checked_session(submodel, settings)
        except _LeftToCpu as refusal:
            raise self._in_own_words(refusal, submodel, settings) from None

    def _in_own_words(self, refusal: _LeftToCpu, submodel: Submodel, settings: dict[str, Any]) -> Refusal:
        """Ask again with the log on, and add the provider's reason for each node, where it gives one."""
        verbose = {**settings, **self._provider.options, "log_severity_level": _VERBOSE}
        with captured_output() as log, suppress(Exception):
            self._session(widen_outputs(submodel), verbose)
        said = {_RENAMED.sub("", name): words for name, words in reasons_in(log).items()}
        for name in refusal.reasons.keys() & said.keys():
            refusal.reasons[name] += f": {said[name]}"
        return refusal

    def compile(self, submodel: Submodel, options: CompileOptions) -> OrtExecutable:
        settings = _settings(options, submodel)
        if not options.export or not self._can_export(submodel.model, options):
            return self._executable(self._checked_session(submodel, settings), submodel)
        with tempfile.TemporaryDirectory(prefix="partitioner-") as folder:
            path = Path(folder, "compiled.onnx")
            settings |= self._provider.export_options(str(path))
            if self._provider.name == providers.CPU and external_tensors(submodel.model):
                # The CPU's blob would only refer to external weights.
                submodel = replace(submodel, model=embed_weights(private_copy(submodel.model)))
            session = self._checked_session(submodel, settings)
            return self._executable(session, submodel, path.read_bytes() if path.exists() else None)

    def _can_export(self, model: onnx.ModelProto, options: CompileOptions) -> bool:
        """Tell whether a blob can hold the external weights, and would not keep shapes from sharing them."""
        sizes = [extent(tensor)[2] for tensor in external_tensors(model)]
        shared = options.shares_weights and self._provider.name == providers.CPU
        return not sizes or (not shared and sum(sizes) <= _MOST_EXPORTED_BYTES)

    def restore(self, blob: bytes, ports: Submodel, options: CompileOptions) -> OrtExecutable:
        settings = {**_settings(options, ports), "graph_optimization_level": _LEVELS.ORT_DISABLE_ALL}
        session = self._session_or_refusal(bytes(blob), settings)
        return self._executable(session, ports)

    def may_fold(self, op: str) -> bool:
        return True

    def evaluate(self, model: onnx.ModelProto) -> list[Any]:
        session = self._session_or_refusal(model, _AS_WRITTEN)
        try:
            return list(session.run(None, {}))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise Refusal(plain_words(error)) from error

    def output_types(self, model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
        found = {}
        for output in self._session_or_refusal(model, _AS_WRITTEN).get_outputs():
            if output.type.startswith("tensor("):
                code = onnx.TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
                # The runtime shows a scalar and an unknown rank alike, so neither is claimed.
                found[output.name] = onnx.helper.make_tensor_type_proto(code, output.shape or None)
        return found

    def _executable(
        self, session: ort.InferenceSession, submodel: Submodel, blob: bytes | None = None
    ) -> OrtExecutable:
        if memory := self._provider.own_memory:
            return DeviceExecutable(session, submodel, blob, memory)
        # Other providers would copy an input when it is bound, and not see what is written later.
        on_host = all(info.name == "Cpu" for info in session.get_input_memory_infos() if info is not None)
        return (HostExecutable if on_host else OrtExecutable)(session, submodel, blob)

    def _checked_session(self, submodel: Submodel, settings: dict[str, Any]) -> ort.InferenceSession:
        """Return an `InferenceSession` in which the provider has every node, or raise `Refusal`."""
        if submodel.format != "onnx":
            raise Refusal("ONNX Runtime runs only ONNX models")
        model = widen_outputs(submodel)
        try:
            return self._session_or_refusal(model, settings)
        except Refusal as refusal:
            if refusal.out_of_memory or settings.get("graph_optimization_level") == _LEVELS.ORT_DISABLE_ALL:
                raise
            costly = self.capabilities.ask_by_compiling
            if costly and not isinstance(refusal, _LeftToCpu) and not refusal.nodes:
                raise
            if (
                isinstance(refusal, _LeftToCpu)
                and refusal.names_all
                and _are_original(refusal, model, costly)
            ):
                raise
            try:
                # An optimiser may have fused nodes that the provider takes into one that it does not.
                plain = {**settings, "graph_optimization_level": _LEVELS.ORT_DISABLE_ALL}
                return self._session_or_refusal(model, plain)
            except Refusal as second:
                raise (refusal if refusal.nodes else second) from refusal.__cause__

    def _session_or_refusal(
        self, model: onnx.ModelProto | bytes, settings: dict[str, Any]
    ) -> ort.InferenceSession:
        try:
            session = self._session(model, {**settings, **self._provider.options})
        except Exception as error:
            raise refusal_from(error, _MENTION, _top_level_names(model)) from error
        if self._provider.name == providers.CPU:
            return session
        if left_to_others := self._assigned(session, here=False):
            top = _top_level_names(model)
            found = [(top.get(name) or top.get(_RENAMED.sub("", name)), op) for name, op in left_to_others]
            reasons = {name: self._left_to_cpu([op]) for name, op in found if name}
            refusal = _LeftToCpu(
                self._left_to_cpu([op for _, op in left_to_others]),
                list(reasons),
                reasons=reasons,
                names_all=all(name for name, _ in found),
            )
            refusal.ops = {name: op for name, op in found if name}
            raise refusal
        return session

    def _left_to_cpu(self, ops: list[str]) -> str:
        return f"{self._provider.name} leaves this {', '.join(dict.fromkeys(ops))} to the CPU"

    def _assigned(self, session: ort.InferenceSession, here: bool) -> list[tuple[str, str]]:
        """Return the name and op of each node that this provider got or, unless `here`, that others got."""
        return [
            (node.name, node.op_type)
            for part in session.get_provider_graph_assignment_info()
            if (part.ep_name == self._provider.name) == here
            for node in part.get_nodes()
        ]

    def _session(self, model: onnx.ModelProto | bytes, settings: dict[str, Any]) -> ort.InferenceSession:
        options, own = ort.SessionOptions(), {}
        options.log_severity_level = _SILENT
        if self._provider.name != providers.CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in settings.items():
            if "." in key:
                options.add_session_config_entry(key, str(value))
            elif hasattr(options, key):
                setattr(options, key, _like(getattr(options, key), value))
            else:
                own[key] = str(value)
        if own and self._provider.name == providers.CPU:
            raise ValueError(f"ONNX Runtime has no session option {next(iter(own))!r}")
        chosen = None
        if self._provider.ep_device is None:
            chosen = [(self._provider.name, own)]
        else:
            options.add_provider_for_devices([self._provider.ep_device], own)
        session = StockSession(_serialised(model, options), options, chosen, enable_fallback=False)
        session.disable_fallback()
        session._model_bytes = None  # A second copy of the weights, kept only to fall back with.
        return session

    def _prove_loadable(self) -> ort.InferenceSession:
        """Open a small model on the provider, since one that fails to load is still listed as available."""
        if self._provider.name != providers.CPU and not hasattr(ort.InferenceSession, _ASSIGNMENT):
            raise Unavailable("before version 1.24, ONNX Runtime does not tell which nodes a provider takes")
        settings = {"log_severity_level": _WARNINGS, **self._provider.options, "intra_op_num_threads": 1}
        try:
            with captured_output() as said:
                session = self._session(onnx.parser.parse_model(_COMMON_OPS), settings)
        except Exception as error:
            raise Unavailable(f"{self._provider.name} does not load: {plain_words(error)}") from error
        if self._provider.name != providers.CPU and not self._assigned(session, here=True):
            errors = [line.partition("] ")[2].removesuffix("\x1b[m") for line in said if "[E:" in line]
            cause = plain_words(errors[0]) if errors else "it leaves even an Add and a Conv to the CPU"
            raise Unavailable(f"{self._provider.name} is listed but does not work: {cause}")
        return session


def _settings(options: CompileOptions, ports: Submodel) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if all(
        port.type.dtype == "int64" and port.type.static and len(port.type.shape or ()) <= 1
        for port in (*ports.inputs, *ports.outputs)
    ):
        settings["intra_op_num_threads"] = 1  # Shape arithmetic needs no pool, and a plan may have hundreds.
    if options.chained:
        settings["session.force_spinning_stop"] = 1
    if options.overlapped:
        settings["session.intra_op.allow_spinning"] = 0
    if options.shares_weights:
        settings["session.disable_prepacking"] = 1
    if options.profile:
        prefix = Path(tempfile.gettempdir(), f"partitioner-{uuid.uuid4().hex}")
        settings |= {"enable_profiling": 1, "profile_file_prefix": str(prefix)}
    return settings


def _are_original(refusal: _LeftToCpu, model: onnx.ModelProto, by_op_alone: bool) -> bool:
    """Tell whether the refused nodes still have their own ops, and read from no node that could be fused."""
    written = set() if by_op_alone else {value for node in model.graph.node for value in node.output}
    return all(
        node.op_type == refusal.ops[node.name] and written.isdisjoint(node.input)
        for node in model.graph.node
        if node.name in refusal.ops
    )


def _top_level_names(model: onnx.ModelProto | bytes) -> dict[str, str]:
    if isinstance(model, bytes):  # A blob has none of the user's nodes.
        return {}
    return {node.name: top.name for node, top in holders(model.graph) if node.name}


def _like(default: Any, value: Any) -> Any:
    """Convert `value`, which may have come as text, to the type of a session option's `default`."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    if isinstance(default, int):
        return type(default)(int(value))
    return getattr(type(default), value.rpartition(".")[2])


def _serialised(model: onnx.ModelProto | bytes, options: ort.SessionOptions) -> bytes:
    """Serialise a model. ONNX Runtime maps external weights itself, but needs paths under one folder."""
    if isinstance(model, bytes):
        return model
    if external_tensors(model):
        model = private_copy(model)
        places = [
            e for tensor in external_tensors(model) for e in tensor.external_data if e.key == "location"
        ]
        folder = os.path.commonpath([os.path.dirname(place.value) for place in places])
        for place in places:
            place.value = os.path.relpath(place.value, folder)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return model.SerializeToString()
