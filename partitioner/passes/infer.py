"""The types and values that one node gives, from ONNX's schemas and from the reference runtime."""

from collections.abc import Hashable, Sequence
from functools import cache

from onnx import ModelProto, NodeProto, TypeProto, checker, defs, helper, shape_inference

from runtime import Refusal, reference

from ..formats.onnx.types import value_info
from ..formats.onnx.walk import opsets, reads
from ..formats.onnx.weights import SMALL_BYTES, embed_weights
from ..graph import ValueType
from . import shape_values
from .facts import HOLE, NOTHING, Fact

MAX_FOLDED_BYTES = 2**20
"""A node is folded only if what it reads and what it writes each fit in this. Others are copied."""
MAX_FOLDED_TOTAL = 2**28

RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
)
_NO_LARGER_THAN_INPUT = frozenset({"NonZero", "Unique", "Compress"})
_CONTENT_MATTERS_UP_TO = 512

Inputs = Sequence[Fact | None]


@cache
def schema_of(domain: str, op: str, version: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, version, domain)
    except defs.SchemaError:
        return None


def is_random(node: NodeProto, inputs: Inputs) -> bool:
    """Whether two runs of `node` may differ. Dropout does only in training mode."""
    if node.op_type == "Dropout" and len(inputs) > 2 and inputs[2] is not None:
        training = inputs[2].small()
        return training is None or bool(training.any())
    return node.op_type in RANDOM_OPS


class Inference:
    """Answers for single nodes of one model. Nodes that look alike are worked out once."""

    def __init__(self, model: ModelProto) -> None:
        self._imports = list(model.opset_import)
        self._opsets = opsets(model)
        self._ir_version = model.ir_version
        self._known: dict[Hashable, list[Fact]] = {}
        self._room = MAX_FOLDED_TOTAL

    def outputs(self, node: NodeProto, inputs: Inputs) -> list[Fact]:
        """A fact for each output, given one for each input and capture. It has a tensor if folded."""
        constant = all(fact is None or fact.constant for fact in inputs) and self._repeatable(node, inputs)
        key = (
            node.domain,
            node.op_type,
            tuple([attribute.SerializeToString() for attribute in node.attribute]),
            tuple([_key(fact, constant) for fact in inputs]),
            tuple(map(bool, node.output)),
        )
        if key not in self._known:
            self._known[key] = self._work_out(node, inputs, constant)
        return self._known[key]

    def _repeatable(self, node: NodeProto, inputs: Inputs) -> bool:
        """An op outside the standard may hold state, so it is neither folded nor copied."""
        standard = node.domain == "" and self._schema(node) is not None
        plain = not any(attribute.HasField("g") for attribute in node.attribute)
        return (standard or node.op_type == "DequantizeLinear") and plain and not is_random(node, inputs)

    def _schema(self, node: NodeProto) -> defs.OpSchema | None:
        return schema_of(node.domain, node.op_type, self._opsets.get(node.domain, 1))

    def _work_out(self, node: NodeProto, inputs: Inputs, constant: bool) -> list[Fact]:
        standard = node.domain == ""
        followed = (
            shape_values.follow(node, inputs) if standard and node.op_type in shape_values.FOLLOWED else None
        )
        if followed is not None and len(node.output) == 1:
            if HOLE not in followed:
                return [Fact.of_array(followed)]
            return [Fact(ValueType("int64", followed.shape), constant=constant, partial=followed)]
        found = self._types(node, inputs)
        if standard and node.op_type in shape_values.REFINED:
            implied = shape_values.implied_shape(node, inputs)
            found = [_refine(fact, implied) for fact in found]
        if not constant:
            return found
        return self._fold(node, inputs, found) or [Fact(f.type, f.container, constant=True) for f in found]

    def _types(self, node: NodeProto, inputs: Inputs) -> list[Fact]:
        found = [NOTHING] * len(node.output)
        if any(fact is not None and fact.type.dtype is None for fact in inputs):
            return found
        shapeless = [fact and fact.shaped(None) for fact in inputs]
        for attempt in (inputs, shapeless):  # Shapes may be at odds in a branch that never runs.
            if by_schema := self._types_by_schema(node, attempt):
                found = by_schema
                break
        results = [fact.type for name, fact in zip(node.output, found, strict=True) if name]
        # A few ops are defined by a function alone, and only the runtime looks inside for their shapes.
        by_function = getattr(self._schema(node), "has_function", False)
        if any(known.dtype is None or (by_function and known.shape is None) for known in results):
            return self._types_by_runtime(node, inputs) or found
        return found

    def _types_by_schema(self, node: NodeProto, inputs: Inputs) -> list[Fact] | None:
        if (schema := self._schema(node)) is None:
            return None
        given = {name: fact for name, fact in zip(node.input, inputs, strict=False) if fact is not None}
        types = {"": TypeProto()} | {name: fact.proto for name, fact in given.items()}
        data = {n: f.tensor for n, f in given.items() if f.tensor is not None and _content_matters(f)}
        try:
            found = shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=self._imports, ir_version=self._ir_version
            )
        except (
            shape_inference.InferenceError,
            checker.ValidationError,
            RuntimeError,
            ValueError,
            IndexError,
        ):
            return None
        return [Fact.of_type(found[name]) if name in found else NOTHING for name in node.output]

    def _types_by_runtime(self, node: NodeProto, inputs: Inputs) -> list[Fact] | None:
        try:
            found = reference.output_types(self._alone(node, inputs, _CONTENT_MATTERS_UP_TO))
        except Refusal:
            return None
        return [Fact.of_type(found[name]) if name in found else NOTHING for name in node.output]

    def _fold(self, node: NodeProto, inputs: Inputs, found: list[Fact]) -> list[Fact] | None:
        given = [fact for fact in inputs if fact is not None]
        results = [fact for name, fact in zip(node.output, found, strict=True) if name]
        written = sum(fact.type.nbytes for fact in results)
        if (
            node.op_type == "DequantizeLinear"
            or any(fact.tensor is None for fact in given)
            or not all(fact.type.static or node.op_type in _NO_LARGER_THAN_INPUT for fact in results)
            or sum(fact.type.nbytes for fact in given) > MAX_FOLDED_BYTES
            or written > min(MAX_FOLDED_BYTES, self._room)
            or _may_trap(node, given)
        ):
            return None
        try:
            arrays = iter(reference.evaluate(embed_weights(self._alone(node, inputs, MAX_FOLDED_BYTES))))
        except Refusal:
            return None
        folded = [Fact.of_array(next(arrays)) if name else NOTHING for name in node.output]
        if any(new.type.dtype != old.type.dtype for new, old in zip(folded, found, strict=True)):
            return None  # numpy has no such type, and the runtime gave its bits.
        self._room -= written
        return folded

    def _alone(self, node: NodeProto, inputs: Inputs, weights_up_to: int) -> ModelProto:
        model = ModelProto(ir_version=self._ir_version, opset_import=self._imports)
        graph = model.graph
        graph.name = "node"
        graph.node.append(node)
        for name, fact in dict(zip(reads(node), inputs, strict=True)).items():
            if fact is not None and fact.tensor is not None and fact.type.nbytes <= weights_up_to:
                graph.initializer.append(fact.tensor)
                graph.initializer[-1].name = name
            elif fact is not None:
                graph.input.append(value_info(name, fact.proto))
        graph.output.extend(helper.make_empty_tensor_value_info(name) for name in node.output if name)
        return model


def _content_matters(fact: Fact) -> bool:
    """Shapes depend only on scalars and short vectors."""
    return len(fact.type.shape or ()) <= 1 and fact.type.nbytes <= _CONTENT_MATTERS_UP_TO


def _key(fact: Fact | None, folding: bool) -> Hashable:
    if fact is None:
        return None
    if fact.container is not None:
        return fact.container.SerializeToString(), fact.constant
    if fact.tensor is not None and (folding or _content_matters(fact)):
        raw = fact.tensor.raw_data if fact.type.nbytes <= SMALL_BYTES else None
        return (fact.type, raw) if raw else fact
    return fact.type, fact.constant, None if fact.partial is None else fact.partial.tobytes()


def _refine(fact: Fact, implied: shape_values.Shape | None) -> Fact:
    shape = fact.type.shape
    if implied is None or (shape is not None and len(shape) != len(implied)):
        return fact
    if shape is None:
        return fact.shaped(implied)
    return fact.shaped(
        tuple(a if isinstance(a, int) or b is None else b for a, b in zip(shape, implied, strict=True))
    )


def _may_trap(node: NodeProto, given: Sequence[Fact]) -> bool:
    """An integer division by 0, or of the lowest value by -1, kills the process."""
    if node.op_type not in ("Div", "Mod") or "int" not in (given[0].type.dtype or ""):
        return False
    divisor = given[-1].small()
    return divisor is None or bool(((divisor == 0) | (divisor == -1)).any())
