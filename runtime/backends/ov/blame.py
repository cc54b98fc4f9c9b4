"""Traces OpenVINO's errors back to the nodes of a submodel."""

import re
from collections.abc import Iterable

import openvino as ov

from ...contract import Refusal, Submodel
from ...messages import refusal_from

_MENTION = re.compile(r"'<Node\(\w+\): (.+?)>'|with name:? '(.+?)'|friendly_name '(.+?)'|with name:? (\S+)")


def blamed(error: Exception, submodel: Submodel) -> Refusal:
    """Turn an error of OpenVINO into a refusal, which names the node that the error mentions, if any."""
    return refusal_from(error, _MENTION, node_names(submodel))


def nodes_behind(ops: Iterable[ov.Node], submodel: Submodel) -> list[str]:
    """Return the nodes that `ops` came from. A helper op counts for the first named value that it feeds."""
    if submodel.format == "openvino":
        return [op.friendly_name for op in ops]
    writers = {value: node.name for node in submodel.model.graph.node for value in node.output}
    found: dict[str, None] = {}
    pending, seen = list(ops), set()
    while pending:
        op = pending.pop()
        if op.name not in seen:
            seen.add(op.name)
            named = [writers[name] for out in op.outputs() for name in sorted(out.names) if name in writers]
            found.update(dict.fromkeys(named))
            if not named:
                pending.extend(
                    target.get_node() for out in op.outputs() for target in out.get_target_inputs()
                )
    return sorted(found)


def node_names(submodel: Submodel) -> dict[str, str]:
    """Map each name by which OpenVINO may call a node to that node, or to the top-level node around it."""
    if submodel.format == "openvino":
        return {op.friendly_name: op.friendly_name for op in submodel.model.get_ops()}
    from ...onnx_model import holders

    pairs = list(holders(submodel.model.graph))
    names = {node.name: top.name for node, top in pairs}
    # A node that writes an output is called after that output.
    written = {value: top.name for node, top in pairs for value in node.output}
    return (
        written | names | {port.name: written[port.name] for port in submodel.outputs if port.name in written}
    )
