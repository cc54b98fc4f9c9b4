"""Lets a built-in rule write its replacement as Python expressions, in whichever opset the model has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, defs, helper, numpy_helper

from affinity.graph import Graph, Node, op_set
from runtime.onnx_model import opsets

from ..infer import Inference, schema_of
from ..types import dtype_code
from ..value_info import ValueInfo
from ..weights import tensor_array
from .intervals import Interval, find_intervals

REVERSIBLE = "A Cast of the output gives back the input."
_BROADCASTS_SINCE = {
    **dict.fromkeys(op_set("Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor"), 7),
    **dict.fromkeys(op_set("Max Mean Min Sum"), 8),
}
"""Before these opsets, all operands must have one shape. ONNX's checks do not notice if they differ."""


class NotApplicable(Exception):
    """Raised by a rule, or by the builder for it, if the rule does not fit the node. It says why."""


def require(condition: object, reason: str = "the node has another form") -> None:
    """Give up the rule for this node unless `condition` holds."""
    if not condition:
        raise NotApplicable(reason)


def _operator(op: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.builder.op(op, *((other, self) if swapped else (self, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """An input of the node, or a value that the rule has made. Python's operators add nodes."""

    builder: Builder
    name: str
    info: ValueInfo

    __array_ufunc__ = None  # So that `array * value` comes here, and numpy does not loop over the array.
    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", swapped=True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __neg__(self) -> Value:
        return self.builder.op("Neg", self)

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    @property
    def dtype(self) -> str:
        """The name of the element type. The rule is given up if it is unknown."""
        require(self.info.type.dtype, "a type is unknown")
        return str(self.info.type.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float16", "bfloat16", "float64")

    @property
    def rank(self) -> int:
        """The number of dimensions. The rule is given up if it is unknown."""
        require(self.info.type.shape is not None, "a rank is unknown")
        return len(self.info.type.shape or ())

    def size(self, axis: int) -> int:
        """Return the length of one axis. The rule is given up if that dimension is open."""
        require(-self.rank <= axis < self.rank, "an axis is out of range")
        length: Any = (self.info.type.shape or ())[axis]
        require(isinstance(length, int), "a dimension is open")
        return length

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis. The rule is given up if a dimension is open."""
        return tuple(self.size(axis) for axis in range(self.rank))

    @property
    def is_constant(self) -> bool:
        """Whether the content is stored in the model, so that `content` can give it."""
        return self.info.tensor is not None

    @property
    def content(self) -> np.ndarray:
        """The stored content. The rule is given up if the value is computed at run time."""
        if self.info.tensor is None:
            raise NotApplicable("an input is not a constant")
        return tensor_array(self.info.tensor)

    def cast(self, dtype: str) -> Value:
        """Return the value in another element type. No node is added if it has that type already."""
        return self if dtype == self.dtype else self.builder.op("Cast", self, to=dtype_code(dtype))

    def reshape(self, shape: Sequence[int]) -> Value:
        """Return the value in another shape, in which 0 is a length. No node is added if it has the shape."""
        if self.info.type.shape == tuple(shape):
            return self
        return self.builder.op("Reshape", self, shape=list(shape), allowzero=1 if 0 in shape else None)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """The model that holds the node, for a rule that has to look further. Nobody may change it."""

    proto: ModelProto
    graph: Graph
    infos: Mapping[str, ValueInfo]
    inference: Inference

    @cached_property
    def intervals(self) -> Mapping[str, Interval]:
        """For each value, by name, two numbers that all of its elements lie between."""
        return find_intervals(self.graph, self.infos)


class Builder:
    """Collects the nodes that replace one node. `g.Relu(x)` is short for `g.op("Relu", x)`."""

    def __init__(self, model: Surroundings, node: int, fresh: Callable[[str], str]) -> None:
        self.model, self._fresh = model, fresh
        self.proto: NodeProto = model.proto.graph.node[node]
        self.node: Node = model.graph.node(node)
        self.attributes = self.node.attributes
        self.opset = opsets(model.proto).get("", 1)
        if self.node.op == "LayerNormalization":  # ONNX Runtime has it also before ONNX's schema does.
            self.attributes = {"axis": -1, "epsilon": 1e-5, "stash_type": 1, **self.attributes}
        self.nodes: list[NodeProto] = []

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    @property
    def made_by_a_rule(self) -> bool:
        """Whether the node is itself part of a replacement."""
        parent = self.model.graph.outcomes.get(self.node.name.rpartition("/")[0])
        return parent is not None and parent.kind == "rewritten"

    def wants(self, output: int) -> bool:
        """Tell whether the node has its optional output at this position."""
        return output < len(self.node.outputs) and self.node.outputs[output] is not None

    def constant(self, content: Any, dtype: str | None = None) -> Value:
        """Return a new weight. Without `dtype`, it has the type that numpy gives the content."""
        array = np.asarray(content, dtype and helper.tensor_dtype_to_np_dtype(dtype_code(dtype)))
        tensor, name = numpy_helper.from_array(array), self._fresh("constant")
        self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        return Value(self, name, ValueInfo.of_tensor(tensor))

    def op(self, op: str, /, *inputs: Any, outputs: int | None = None, **named: Any) -> Any:
        """Add a node of the standard domain. Return its output, or a list if `outputs` gives their number.

        A keyword is an attribute or an input, whichever the model's opset makes it: `axes=[1]` suits any
        ReduceSum. None leaves either out. A number, list or array becomes a constant of the fitting type.
        The rule is given up if the opset lacks the op, a keyword, or these types for it.
        """
        schema = schema_of("", op, self.opset)
        if schema is None or schema.deprecated:
            raise NotApplicable(f"opset {self.opset} has no {op}")
        given, attributes = dict(enumerate(inputs)), []
        positions = {formal.name: at for at, formal in enumerate(schema.inputs)}
        for key, value in ((key, value) for key, value in named.items() if value is not None):
            if key in schema.attributes:
                attributes.append(_attribute(key, value, schema.attributes[key].type))
            else:
                require(key in positions, f"{op} has no {key} in opset {self.opset}")
                given[positions[key]] = value
        count = max((at + 1 for at, value in given.items() if value is not None), default=0)
        read = [self._operand(schema, at, given) for at in range(count)]
        if self.opset < _BROADCASTS_SINCE.get(op, 0):
            shapes = {value.shape for value in read if value}
            require(len(shapes) == 1, f"{op} does not broadcast in opset {self.opset}")
        node = helper.make_node(op, [value.name if value else "" for value in read], [])
        node.output.extend(self._fresh(op) for _ in range(outputs or 1))
        node.attribute.extend(attributes)
        infos = self.model.inference.outputs(node, [value.info if value else None for value in read])
        require(all(info.type.dtype for info in infos), f"{op} does not take these types")
        self.nodes.append(node)
        written = [Value(self, name, info) for name, info in zip(node.output, infos, strict=True)]
        return written if outputs else written[0]

    def again(self, *inputs: Any, **changed: Any) -> list[Value]:
        """Add the node's own op on other inputs, with its attributes but for those that are `changed`."""
        stated = {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}
        return self.op(self.proto.op_type, *inputs, outputs=len(self.proto.output), **(stated | changed))

    def reversible(self, value: Value) -> Value:
        """Promise that a Cast of `value`, the latest one made, gives back its node's first input."""
        self.nodes[-1].doc_string = REVERSIBLE
        return value

    def _operand(self, schema: defs.OpSchema, position: int, given: Mapping[int, Any]) -> Value | None:
        if (value := given.get(position)) is None or isinstance(value, Value):
            return value
        formals = [schema.inputs[min(at, len(schema.inputs) - 1)] for at in (position, *given)]
        for formal, other in zip(formals[1:], given.values(), strict=True):
            if isinstance(other, Value) and formal.type_str == formals[0].type_str:
                return self.constant(value, other.dtype)
        if isinstance(value, np.ndarray | np.generic):
            return self.constant(value)
        kind = np.asarray(value).dtype.kind if np.size(value) else "i"
        return self.constant(value, {"f": "float32", "b": "bool"}.get(kind, "int64"))


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if isinstance(value, Value):
        value = value.content
    if kind == AttributeProto.TENSOR:
        value = value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))
    elif kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        value = np.asarray(value, float).tolist()
    elif kind in (AttributeProto.INT, AttributeProto.INTS):
        value = np.asarray(value, np.int64).tolist()
    elif kind == AttributeProto.STRING:  # The first opsets name a Cast's type, which no runtime reads.
        require(isinstance(value, str | bytes), f"{name} is text in this opset")
    return helper.make_attribute(name, value, attr_type=kind.value)
