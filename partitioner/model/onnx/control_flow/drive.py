"""Turns an If, Loop or Scan of an ONNX model into an executable that the host drives."""

from collections.abc import Mapping, Sequence

from onnx import NodeProto

from affinity.graph import ABSENT, Graph
from runtime import Executable
from runtime.executor.control_flow import Body, DriverStep, IfDriver, LoopDriver, ScanAxis, ScanDriver

from ....core.model import Model, ports
from .unroll import ScanLayout


def control_driver(
    model: Model,
    node: int,
    proto: NodeProto,
    bodies: Mapping[str, tuple[Graph, Executable]],
    outputs: Sequence[str],
) -> Executable:
    """Return an executable that reads the values which enter a control-flow node, and gives `outputs`.

    `bodies` are compiled from `model.bodies(node)`.
    """
    graph = model.graph
    operands = graph.reads[node]
    positions = {graph.value_names[value]: at for at, value in enumerate(operands) if value != ABSENT}
    own = 0 if proto.op_type == "If" else len(proto.input)
    built = {
        name: Body(
            executable,
            tuple(positions[inner.value_names[value]] for value in inner.inputs[own:]),
            ports(inner, inner.inputs),
            ports(inner, inner.outputs),
        )
        for name, (inner, executable) in bodies.items()
    }
    drive: Executable
    if proto.op_type == "If":
        drive = IfDriver(built["then_branch"], built["else_branch"])
    elif proto.op_type == "Loop":
        drive = LoopDriver(built["body"], own - 2)
    else:
        layout = ScanLayout.of(proto)
        reads, writes = (tuple(ScanAxis(*walk) for walk in side) for side in (layout.reads, layout.writes))
        drive = ScanDriver(built["body"], layout.carried, reads, writes)
    entering = graph.boundary([node])[0]
    given = operands[: len(proto.input)]
    return DriverStep(
        drive,
        tuple(entering.index(value) if value in entering else None for value in operands),
        {
            at: model.constant(value)
            for at, value in enumerate(given)
            if value != ABSENT and graph.constant[value]
        },
        tuple(graph.writes[node].index(graph.value_ids[name]) for name in outputs),
    )
