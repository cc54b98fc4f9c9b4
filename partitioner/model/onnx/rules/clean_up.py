"""Removes the detours that neighbouring replacements make, where one undoes what the other has done."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto

from ....core.model import Provenance
from ..value_info import ValueInfo
from .builder import REVERSIBLE

_PLAIN = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def clean_up(graph: GraphProto, infos: Mapping[str, ValueInfo], provenance: Provenance) -> bool:
    """Let Reshapes and Casts read past one another, in place. Tell whether any does. O(nodes).

    Only nodes that rules have made are changed or passed over, since a user's node may be pinned. The nodes
    that nothing reads any more stay, until the graph is folded again.
    """
    ruled = (name for name, outcome in provenance.outcomes.items() if outcome.kind == "rewritten")
    made = {part for name in ruled for part in provenance.made.get(name, ())}
    writers: dict[str, NodeProto] = {}
    equals: dict[str, str] = {}
    changed = False
    for node in (node for node in graph.node if node.name in made and not node.domain):
        read = [equals.get(name, name) for name in node.input]
        if node.op_type in ("Reshape", "Cast"):
            if (earlier := writers.get(read[0])) and _can_pass_over(earlier, node, infos):
                read[0] = earlier.input[0]
            if _changes_nothing(node, infos[read[0]], infos[node.output[0]]):
                equals[node.output[0]] = read[0]
        if read != node.input:
            node.input[:], changed = read, True
        writers[node.output[0]] = node
    return changed


def _can_pass_over(earlier: NodeProto, node: NodeProto, infos: Mapping[str, ValueInfo]) -> bool:
    """Tell whether `node` gives the same for the first input of `earlier` as it does for its output."""
    if node.op_type == "Reshape":
        return earlier.op_type == "Reshape" and _states_shape(earlier, infos) and _states_shape(node, infos)
    if earlier.op_type != "Cast" and earlier.doc_string != REVERSIBLE:
        return False
    first, middle, last = (infos[n].type.dtype for n in (earlier.input[0], earlier.output[0], node.output[0]))
    if earlier.doc_string == REVERSIBLE:
        return first == last
    if (first, middle) == ("int32", "int64"):
        return last != "string"
    return first == last and _holds(middle, first)


def _holds(wide: str | None, narrow: str | None) -> bool:
    """Tell whether every number of one element type is also one of another."""
    if narrow not in _PLAIN or wide not in _PLAIN or (narrow.endswith("int64") and wide != narrow):
        return False  # numpy calls a cast from int64 to float64 safe, although it rounds.
    return np.can_cast(narrow, wide)


def _states_shape(reshape: NodeProto, infos: Mapping[str, ValueInfo]) -> bool:
    """Tell whether a Reshape has a constant shape that takes no length over from its input."""
    shape = infos[reshape.input[1]].small() if len(reshape.input) > 1 else None
    return shape is not None and 0 not in shape


def _changes_nothing(node: NodeProto, read: ValueInfo, written: ValueInfo) -> bool:
    if node.op_type == "Cast":
        return read.type.dtype == written.type.dtype
    return read.type.static and read.type == written.type
