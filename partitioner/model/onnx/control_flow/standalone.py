"""Makes a model of some nodes from within another, so that they can be tried out."""

from collections.abc import Mapping, Sequence

from onnx import ModelProto, NodeProto, ValueInfoProto

from affinity.graph import ValueType

from ..types import value_info
from ..value_info import ValueInfo
from ..walk import reads
from ..weights import SMALL_BYTES


def outer_names(nodes: Sequence[NodeProto], results: Sequence[str]) -> list[str]:
    """Return the outer values that `nodes` and `results` need, each once."""
    own = {"", *(name for node in nodes for name in node.output)}
    used = [*(name for node in nodes for name in reads(node)), *results]
    return [name for name in dict.fromkeys(used) if name not in own]


def is_bulk(known: ValueType) -> bool:
    """Tell whether a weight is a large float tensor, whose content decides neither a shape nor a failure."""
    return known.dtype in ("float16", "float32", "float64") and known.nbytes > SMALL_BYTES


def standalone(
    like: ModelProto, nodes: Sequence[NodeProto], results: Sequence[str], outer: Mapping[str, ValueInfo]
) -> ModelProto:
    """Return a model of `nodes`. What they read of `outer` becomes a weight if it is known, else an input.

    Bulk weights become inputs too, so that they are not copied.
    """
    model = ModelProto(ir_version=max(like.ir_version, 4), opset_import=like.opset_import)
    graph = model.graph
    graph.name = "trial"
    graph.node.extend(nodes)
    graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(results))
    for name in outer_names(nodes, results):
        info = outer[name]
        if info.tensor is None or is_bulk(info.type):
            graph.input.append(value_info(name, info.proto))
        else:
            graph.initializer.append(info.tensor)
            graph.initializer[-1].name = name
    return model
