"""Defines what each model format offers for running nodes in half precision."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from runtime import Port, Submodel

Converter = Callable[[Submodel, str, Collection[str], Collection[str]], Submodel]
"""Uses up a fresh submodel to convert it, given a precision, its float32 nodes and its half ports."""


@dataclass(frozen=True)
class HalfChoice:
    """The nodes of a model that can take a half precision, as far as the model alone tells."""

    wanted: Collection[str]
    """The top-level nodes that would read or write a value in half."""
    kept: Mapping[str, str] = field(default_factory=dict)
    """The nodes that would stay float32, each with the reason."""
    forced: Mapping[str, str] = field(default_factory=dict)
    """Those of the kept nodes that must stay float32 wherever their neighbours run."""


class HalfPrecision(Protocol):
    """The functions of a format's module for half precision. `model` is a `Model` of that format."""

    def out_of_range(
        self, model: Any, precision: str, samples: Sequence[Mapping[str, Any]]
    ) -> dict[str, str]:
        """Return the nodes whose values on the samples do not fit the precision, each with the reason."""

    def choose(self, model: Any, precision: str, out_of_range: Mapping[str, str]) -> HalfChoice:
        """Choose the nodes to convert."""

    def convert_probe(self, probe: Submodel, precision: str) -> Submodel:
        """Convert all of a submodel that a device is asked about. The submodel is used up."""

    def settle(
        self, model: Any, precision: str, fp32_nodes: Collection[str], forced: Collection[str]
    ) -> tuple[Collection[str], list[str]]:
        """Given nodes that stay float32, return all nodes that do, and the values that cross in half."""

    def converter(self) -> Converter:
        """Return a function that converts submodels. Files that it writes last as long as it does."""


def with_half_ports(submodel: Submodel, names: Collection[str], dtype: str) -> Submodel:
    """Return the submodel with the element type of some ports changed in its description."""
    inputs, outputs = (
        tuple(Port(p.name, replace(p.type, dtype=dtype)) if p.name in names else p for p in side)
        for side in (submodel.inputs, submodel.outputs)
    )
    return replace(submodel, inputs=inputs, outputs=outputs)
