"""Presents a compiled model's inputs and outputs as OpenVINO's ports, and its results as indexed by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.utils.data_helpers import OVDict

from runtime import Port

from ...core.errors import InputError, ModelError
from ...model.openvino.values import dtype_name, element_type, partial_shape
from ...plumbing.text import listing, suggest
from ...session import Session


class Side:
    """The ports on one side of a model: either its inputs or its outputs."""

    def __init__(self, role: str, ports: Sequence[ov.Output]) -> None:
        self.role, self.ports = role, list(ports)
        self._by_name = {name: at for at, port in reversed(list(enumerate(ports))) for name in port.names}
        self._by_node = {port.get_node().get_friendly_name(): at for at, port in enumerate(ports)}

    def find(self, key: Any) -> int | None:
        """Return the position for an index, a name or a port (even of the original model), or else None."""
        if isinstance(key, str):
            return self._by_name.get(key)
        if isinstance(key, int | np.integer):
            return int(key) if 0 <= key < len(self.ports) else None
        if not isinstance(key, ov.Output | ov.ConstOutput):
            raise TypeError(f"An {self.role} goes by its position, its name or its port, not by {type(key)}.")
        if (key.get_node().get_type_name() == "Parameter") != (self.role == "input"):
            return None
        own = (at for at, port in enumerate(self.ports) if port.get_node() is key.get_node())
        named = (self._by_name[name] for name in sorted(key.names) if name in self._by_name)
        return next(own, self._by_node.get(key.get_node().get_friendly_name(), next(named, None)))

    def position(self, key: Any = None) -> int:
        """Return the position for `key`, or raise `InputError`. Without a key, take the only port."""
        found = self.find(key) if key is not None else 0 if len(self.ports) == 1 else None
        if found is None:
            asked = (
                f"has no {self.role} {key!r}" if key is not None else f"has {len(self.ports)} {self.role}s"
            )
            hint = suggest(key, self._by_name) if isinstance(key, str) else ""
            raise InputError(
                f"The model {asked}.{hint} Give a position, or one of {listing(list(self._by_name))}."
            )
        return found


class Ports:
    """A compiled model's inputs and outputs. `described` holds them as plain data, for exports."""

    def __init__(self, described: dict[str, Any]) -> None:
        self.described, self.model_name = described, described["name"]
        self._nodes = [[_node(port, role) for port in described[role]] for role in ("inputs", "outputs")]
        self.inputs = Side("input", [node.output(0) for node in self._nodes[0]])
        self.outputs = Side("output", [node.output(0) for node in self._nodes[1]])

    @classmethod
    def of_model(cls, model: ov.Model) -> Ports:
        def described(port: ov.Output) -> dict[str, Any]:
            return {
                "node": port.get_node().get_friendly_name(),
                "names": sorted(port.names),
                "type": dtype_name(port.element_type),
                "shape": port.partial_shape.to_string(),
                "layout": ov.layout_helpers.get_layout(port).to_string(),
            }

        sides = {"inputs": [*map(described, model.inputs)], "outputs": [*map(described, model.outputs)]}
        return cls({"name": model.get_friendly_name(), **sides})

    @classmethod
    def of_session(cls, session: Session) -> Ports:
        """Return the ports of an ONNX model. As in OpenVINO, an input that has a default is not a port."""

        def described(port: Port) -> dict[str, Any]:
            name, known = port.name, port.type
            if known.kind != "tensor":
                raise ModelError(f"{name!r} is a {known}, and OpenVINO's ports are tensors. Use partition().")
            shape = partial_shape(known.shape).to_string()
            return {"node": name, "names": [name], "type": known.dtype, "shape": shape, "layout": "[...]"}

        sides = {
            "inputs": [*map(described, session.required_inputs)],
            "outputs": [*map(described, session.outputs)],
        }
        return cls({"name": session.plan.model.name, **sides})


def _node(port: dict[str, Any], role: str) -> ov.Node:
    node = ov.op.Parameter(element_type(port["type"]), ov.PartialShape(port["shape"]))
    if role == "outputs":
        node = ops.result(node)
    node.set_friendly_name(port["node"])
    node.output(0).set_names(set(port["names"]))
    if port["layout"] != "[...]":
        node.set_layout(ov.Layout(port["layout"]))
    return node


class Results(OVDict):
    """An `OVDict` that accepts our ports as keys, which OpenVINO's own class refuses."""

    def __init__(self, side: Side, arrays: Sequence[np.ndarray]) -> None:
        super().__init__(dict(zip(side.ports, arrays, strict=True)))
        self._side, self._arrays = side, arrays

    def __getitem__(self, key: Any) -> np.ndarray:
        position = self._side.find(key + len(self._arrays) if isinstance(key, int) and key < 0 else key)
        if position is None:
            raise KeyError(key)
        return self._arrays[position]
