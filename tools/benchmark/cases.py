"""The models and the labels that we and HETERO are compared on."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

LABELS = {
    "data": "Gather GatherElements GatherND TopK NonZero ScatterNDUpdate CumSum Range Select".split(),
    "layout": "Concat VariadicSplit Split StridedSlice Slice Transpose".split(),
    "nonlinear": "Softmax Erf Interpolate ReduceMean MVN".split(),
}
"""The OpenVINO ops that go to the second device."""


def with_second_cpu(core: Any) -> Any:
    """The CPU plugin once more, as `XCPU`."""
    import openvino

    plugin = next((Path(openvino.__file__).parent / "libs").glob("*openvino_intel_cpu_plugin*"))
    core.register_plugin(str(plugin), "XCPU")
    return core


def labelled(model: Any, on_cpu: Collection[str]) -> Any:
    """An affinity on every op, as HETERO wants: `CPU` for these names or types, else `XCPU`."""
    ops = model.get_ordered_ops()
    for op in ops:
        op.rt_info["affinity"] = (
            "CPU" if op.friendly_name in on_cpu or op.get_type_name() in on_cpu else "XCPU"
        )
    for op in ops:  # Ports and weights go with a neighbour.
        if op.get_type_name() in ("Constant", "Parameter") and (readers := op.output(0).get_target_inputs()):
            op.rt_info["affinity"] = max(
                reader.get_node().rt_info["affinity"].astype(str) for reader in readers
            )
        elif op.get_type_name() == "Result":
            op.rt_info["affinity"] = op.input_value(0).get_node().rt_info["affinity"].astype(str)
    return model


def labelled_model(
    core: Any, path: Path, fixed: Mapping[str, np.ndarray] | None, on_cpu: Collection[str]
) -> Any:
    """A model file with its constants folded, and with the shapes of the `fixed` inputs."""
    from openvino import passes

    model = core.read_model(path)
    if fixed:
        model.reshape({name: list(value.shape) for name, value in fixed.items()})
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)
    return labelled(model, on_cpu)


def residual_chain(nodes: int) -> list[tuple[str, str, list[str], bool]]:
    """Blocks of `x = x + f(relu(x)) * mask`: each node's name, op, operands, and whether it is apart."""
    found = []
    for block in range(nodes // 4):
        x = f"add{block - 1}" if block else "x"
        found += [
            (f"relu{block}", "Relu", [x], False),
            (f"f{block}", "Tanh", [f"relu{block}"], block % 25 == 24),
            (f"mul{block}", "Mul", [f"f{block}", "mask"], False),
            (f"add{block}", "Add", [x, f"mul{block}"], False),
        ]
    return found
