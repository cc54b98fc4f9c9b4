"""Turn a submodel into an `openvino.Model`, and OpenVINO's complaints into nodes of the submodel.

onnx is imported only for an ONNX submodel, which keeps it out of the start-up of other programs.
"""

import re
from collections.abc import Iterable

import numpy as np
import openvino as ov

from ...contract import Refusal, Submodel
from ...messages import refusal_from

_MENTION = re.compile(r"'<Node\(\w+\): (.+?)>'|with name:? '(.+?)'|friendly_name '(.+?)'|with name:? (\S+)")


def read(core: ov.Core, submodel: Submodel) -> tuple[ov.Model, list[np.ndarray]]:
    """The submodel with its ports in order, and mapped weights that must outlive it. Raises `Refusal`."""
    for port in (*submodel.inputs, *submodel.outputs):
        if port.kind != "tensor":
            raise Refusal(f"OpenVINO passes only tensors, and {port.name!r} is of kind {port.kind}")
        if port.shape is None:
            raise Refusal("OpenVINO needs the rank of each input and output")
        if port.dtype == "string" and submodel.format == "onnx":
            raise Refusal(f"OpenVINO corrupts memory in ONNX ops on strings, such as {port.name!r}")
    if submodel.format == "openvino":
        return submodel.model, []
    from .convert import convert

    return convert(core, submodel)


def check_ports(compiled: ov.CompiledModel, submodel: Submodel) -> None:
    """Refuse a compiled model whose ports contradict the submodel's: its results could not be right."""
    if (len(compiled.inputs), len(compiled.outputs)) != (len(submodel.inputs), len(submodel.outputs)):
        raise Refusal("OpenVINO adds or drops an input or an output")
    for made, port in zip(compiled.outputs, submodel.outputs, strict=True):
        shape = made.partial_shape
        if not shape.compatible(ov.PartialShape([d if isinstance(d, int) else -1 for d in port.shape or ()])):
            writer = node_names(submodel).get(port.name)
            reason = f"OpenVINO gives {port.name!r} the shape {shape}, not {list(port.shape or ())}"
            raise Refusal(reason, [writer] if writer else [])


def blamed(error: Exception, submodel: Submodel) -> Refusal:
    return refusal_from(error, _MENTION, node_names(submodel))


def nodes_behind(ops: Iterable[ov.Node], submodel: Submodel) -> list[str]:
    """The nodes that `ops` were converted from. A helper op counts for the first named value it feeds."""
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
    """Each name by which OpenVINO may call a node, to the name of that node or of its top-level holder."""
    if submodel.format == "openvino":
        return {op.friendly_name: op.friendly_name for op in submodel.model.get_ops()}
    from ...onnx_model import nested_nodes

    pairs = list(nested_nodes(submodel.model.graph))
    names = {node.name: top.name for node, top in pairs}
    # A node that writes an output is called after that output.
    written = {value: top.name for node, top in pairs for value in node.output}
    return (
        written | names | {port.name: written[port.name] for port in submodel.outputs if port.name in written}
    )
