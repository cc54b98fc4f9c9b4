"""Finds the places where an OpenVINO model branches, and the inputs that decide them."""

from typing import Any

from ..dependencies import RANDOM, STATE, UNKNOWN, Dependencies, Place, Summary

_CAUSE_OF = {"RandomUniform": RANDOM, "Multinomial": RANDOM, "ReadValue": STATE}


def summarise(model: Any, leaves: frozenset[str]) -> tuple[Summary, list[str], set[str]]:
    """Return the summary of an `openvino.Model`, the names of its inputs, and the types of its ops."""
    names = [port.get_any_name() if port.names else port.get_node().friendly_name for port in model.inputs]
    reader = _Reader(Dependencies(len(names)), leaves)
    outputs = reader.read(model, [reader.dependencies.input(position) for position in range(len(names))], ())
    return reader.dependencies.summarise(outputs), names, reader.ops


class _Reader:
    def __init__(self, dependencies: Dependencies, leaves: frozenset[str]) -> None:
        self.dependencies, self.leaves = dependencies, leaves
        self.ops: set[str] = set()

    def read(self, model: Any, inputs: list[int], path: tuple[str, ...]) -> list[int]:
        written = {p.get_instance_id(): [v] for p, v in zip(model.get_parameters(), inputs, strict=True)}
        for node in model.get_ordered_ops():
            if node.get_instance_id() not in written:
                ports = node.input_values()
                reads = [written[port.get_node().get_instance_id()][port.get_index()] for port in ports]
                written[node.get_instance_id()] = self._node(node, reads, path)
        return [written[result.get_instance_id()][0] for result in model.get_results()]

    def _node(self, node: Any, reads: list[int], path: tuple[str, ...]) -> list[int]:
        op = node.get_type_name()
        self.ops.add(op)
        if op == "If":
            return self._if(node, reads, path)
        if op in ("Loop", "TensorIterator"):
            return self._loop(node, reads, path)
        if op == "ShapeOf" and node.get_input_partial_shape(0).is_static:
            reads = []
        elif op in _CAUSE_OF:
            reads = [*reads, _CAUSE_OF[op]]
        elif "FrameworkNode" in op or "NotSupported" in op:
            # An unconverted node does not show its bodies, so it may hold some.
            reads = [*reads, UNKNOWN]
            if op not in self.leaves:
                self._place(node, path, "what it runs", reads)
        elif not node.get_type_info().version_id.startswith("opset"):
            reads = [*reads, UNKNOWN]
        return [self.dependencies.value(reads)] * max(1, node.get_output_size())

    def _place(self, node: Any, path: tuple[str, ...], question: str, deciders: list[int]) -> None:
        # Names need not be unique in OpenVINO, so the instance tells two places apart.
        owner = str(node.get_instance_id())
        self.dependencies.places.append(
            Place(node.friendly_name, node.get_type_name(), path, question, tuple(deciders), owner)
        )

    def _if(self, node: Any, reads: list[int], path: tuple[str, ...]) -> list[int]:
        self._place(node, path, "its condition", reads[:1])
        outputs = [self.dependencies.value(reads[:1]) for _ in node.outputs()]
        known = _known(node.input_value(0))
        for index, label in enumerate(("then_body", "else_body")):
            if known is not None and bool(known) == bool(index):
                continue
            body = node.get_function(index)
            inputs = [self.dependencies.value() for _ in body.get_parameters()]
            for link in node.get_input_descriptions(index):
                self.dependencies.feed(inputs[link.body_parameter_index], [reads[link.input_index]])
            results = self.read(body, inputs, (*path, node.friendly_name, label))
            for link in node.get_output_descriptions(index):
                self.dependencies.feed(outputs[link.output_index], [results[link.body_value_index]])
        return outputs

    def _loop(self, node: Any, reads: list[int], path: tuple[str, ...]) -> list[int]:
        is_loop = node.get_type_name() == "Loop"
        trips = self.dependencies.value(reads[:2] if is_loop else ())
        self._place(node, path, "its number of trips", [trips])
        body = node.get_function()
        inputs = [self.dependencies.value() for _ in body.get_parameters()]
        results = self.read(body, inputs, (*path, node.friendly_name, "body"))
        for link in node.get_input_descriptions():
            formal = inputs[link.body_parameter_index]
            self.dependencies.feed(formal, [reads[link.input_index]])
            if hasattr(link, "body_value_index"):
                self.dependencies.feed(formal, [results[link.body_value_index]])
            if hasattr(link, "axis"):
                shape = node.get_input_partial_shape(link.input_index)
                if shape.rank.is_dynamic or shape[link.axis].is_dynamic:
                    self.dependencies.feed(trips, [reads[link.input_index]])
        if is_loop:
            counter, condition = node.get_special_body_ports()
            if condition >= 0:
                self.dependencies.feed(trips, [results[condition]])
            if counter >= 0:
                self.dependencies.feed(inputs[counter], reads[:1])
        outputs = [self.dependencies.value([trips]) for _ in node.outputs()]
        for link in node.get_output_descriptions():
            self.dependencies.feed(outputs[link.output_index], [results[link.body_value_index]])
        return outputs


def _known(port: Any) -> Any:
    """Return the element of a Constant that has exactly one, else None."""
    node = port.get_node()
    return node.data.item() if node.get_type_name() == "Constant" and node.data.size == 1 else None
