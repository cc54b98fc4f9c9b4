"""Makes what is static about shapes explicit, so that no cut can hide it from shape inference."""

import numpy as np
import openvino as ov

from affinity.graph import NodeOutcome

from .values import to_constant
from .walk import redirect


def fold_known_sizes(model: ov.Model, outcomes: dict[str, NodeOutcome]) -> None:
    """Replace reads of static dimensions by constants, and infer the shapes that follow, in one pass."""
    changed = False
    for node in model.get_ordered_ops():
        if changed:
            node.validate_and_infer_types()
        name, op = node.get_friendly_name(), node.get_type_name()
        if op == "Identity" and _hides_sizes(node):
            same, reason = node.input_value(0), "it changes nothing"
        elif op in ("ShapeOf", "Gather") and (sizes := _known_sizes(node)) is not None:
            sizes = sizes.astype(node.get_output_element_type(0).to_dtype())
            same, reason = (
                to_constant(sizes, f"{name}/value").output(0),
                "the dimensions that it reads are static",
            )
        else:
            continue
        redirect(node.output(0), same)
        outcomes[name] = NodeOutcome(op, "folded", reason)
        changed = True


def _hides_sizes(identity: ov.Node) -> bool:
    """Tell whether an Identity may hide sizes from OpenVINO, and can go. One that names an output stays."""
    value = identity.output(0)
    rank = value.get_partial_shape().rank
    is_output = any(isinstance(reader.get_node(), ov.op.Result) for reader in value.get_target_inputs())
    return rank.is_static and rank.get_length() <= 1 and not is_output


def _known_sizes(node: ov.Node) -> np.ndarray | None:
    measure, picked = node, None
    if node.get_type_name() == "Gather":
        measure, picked = node.input_value(0).get_node(), node.input_value(1).get_node()
        if measure.get_type_name() != "ShapeOf" or not isinstance(picked, ov.op.Constant):
            return None
    shape = measure.get_input_partial_shape(0)
    if shape.rank.is_dynamic:
        return None
    sizes = np.array([dim.get_length() if dim.is_static else -1 for dim in shape], np.int64)
    if picked is not None:
        if not ((-len(sizes) <= picked.data) & (picked.data < len(sizes))).all():
            return None
        sizes = np.asarray(sizes[picked.data])
    return sizes if (sizes >= 0).all() else None
