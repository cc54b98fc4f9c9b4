"""Builds tiny models that have the inputs, outputs and metadata of a real one, and none of its work.

ONNX Runtime opens them in about a millisecond. So ONNX Runtime itself describes the model, converts the
caller's lists, and checks and fills the buffers of an I/O binding.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from affinity.graph import ValueType
from runtime.onnx_model import set_extent

from ...model.onnx.load import load_model
from ...model.onnx.types import type_proto, value_info, value_type
from ...session import Session

RESULT = "result:"
"""The prefix of an input of the copying model."""
_OUTSIDE = "partitioner-probe"
_DESCRIPTIONS = ("producer_name", "domain", "model_version", "doc_string")
_IR_VERSION, _OPSET = 10, 21
_OVERRIDABLE_FROM = 4
"""The first IR version in which a caller may give an input that has a weight."""


@dataclass(frozen=True)
class Interface:
    """What a model declares of itself. `described` is an empty model with its metadata."""

    inputs: list[ValueInfoProto]
    overridable: list[ValueInfoProto]
    outputs: list[ValueInfoProto]
    weights: list[str]
    described: ModelProto

    @classmethod
    def read(cls, source: str | bytes) -> Interface:
        """Read the interface of a model. It refers to none of the model's memory."""
        model = load_model(source)
        graph, weights = model.graph, dict.fromkeys(weight.name for weight in model.graph.initializer)
        described = ModelProto(
            **{field: getattr(model, field) for field in _DESCRIPTIONS if model.HasField(field)},  # type: ignore[arg-type]
            metadata_props=model.metadata_props,
            graph=onnx.GraphProto(name=graph.name, doc_string=graph.doc_string),
        )
        overridable = weights if model.ir_version >= _OVERRIDABLE_FROM else {}
        return cls(
            [value_info(value.name, value.type) for value in graph.input if value.name not in weights],
            [value_info(value.name, value.type) for value in graph.input if value.name in overridable],
            [value_info(value.name, value.type) for value in graph.output],
            list(weights),
            described,
        )

    def as_planned(self, session: Session) -> Interface:
        """Return the interface without the inputs that are fixed, and with the sizes that are known."""
        known = {port.name: port.type for port in session.outputs} | session.signature.types
        names = {
            d for each in session.signature.types.values() for d in each.shape or () if isinstance(d, str)
        }
        inputs, overridable, outputs = (
            [_refined(value, known[value.name], names) for value in values if value.name in known]
            for values in (self.inputs, self.overridable, self.outputs)
        )
        return Interface(inputs, overridable, outputs, self.weights, self.described)

    def echoing_model(self) -> bytes:
        """Return a model that gives back what it gets. Its inputs and outputs begin with the real ones."""
        given = [*self.inputs, *self.overridable]
        return self._model(_once([*given, *self.outputs]), _once([*self.outputs, *given]))

    def write_probing_model(self, folder: Path) -> Path:
        """Write a model with the real inputs, which gives an empty tensor in place of each weight.

        It has one more weight in a file, which ONNX Runtime misses if it is told to take files from memory.
        """
        weights = [helper.make_tensor(name, TensorProto.FLOAT, [0], []) for name in self.weights]
        weights.append(TensorProto(name=_OUTSIDE, data_type=TensorProto.FLOAT, dims=[1]))
        set_extent(weights[-1], _OUTSIDE, 0, 4)
        outputs = [helper.make_tensor_value_info(each.name, TensorProto.FLOAT, None) for each in weights]
        (folder / _OUTSIDE).write_bytes(bytes(4))
        path = folder / "probe.onnx"
        path.write_bytes(self._model(self.inputs, [*outputs, *self.inputs], weights=weights))
        return path

    def copying_model(self, names: Sequence[str]) -> bytes:
        """Return a model with all the real outputs. It copies those in `names` from inputs of its own."""
        outputs = _once(self.outputs)
        inputs = [value_info(RESULT + v.name, v.type) if v.name in names else v for v in outputs]
        return self._model(inputs, outputs, [helper.make_node("Identity", [RESULT + n], [n]) for n in names])

    def _model(
        self,
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[ValueInfoProto],
        nodes: Sequence[NodeProto] = (),
        weights: Sequence[TensorProto] = (),
    ) -> bytes:
        graph = onnx.GraphProto(input=inputs, output=outputs, node=nodes, initializer=weights)
        model = ModelProto(
            graph=graph, ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", _OPSET)]
        )
        model.MergeFrom(self.described)
        return model.SerializeToString()


def _once(values: Iterable[ValueInfoProto]) -> list[ValueInfoProto]:
    return list({value.name: value for value in values}.values())


def _refined(value: ValueInfoProto, known: ValueType, names: set[str]) -> ValueInfoProto:
    """Add to a tensor's declared type the sizes that are known, and those that equal one of the inputs'."""
    declared = value_type(value.type)
    if known.kind != "tensor" or known.dtype is None:
        return value
    shape = declared.shape
    if known.shape is not None and (shape is None or len(shape) == len(known.shape)):
        shape = tuple(
            found if isinstance(found, int) or (stated is None and found in names) else stated
            for stated, found in zip(shape or [None] * len(known.shape), known.shape, strict=True)
        )
    refined = ValueType(declared.dtype or known.dtype, shape)
    return value if refined == declared else value_info(value.name, type_proto(refined))
