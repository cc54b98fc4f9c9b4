"""A rewrite rule says how to write a node that a device refuses as nodes that it takes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

from .graph import Node


@dataclass(frozen=True)
class Rule:
    """Replaces one ONNX node by others that give the same result, but for rounding or a stated `bound`.

    `replacement` is a function in ONNX's text syntax, without a name: `(x) => (y) { y = Neg(x) }`. It gets
    the node's inputs and gives its outputs by position, `@alpha` stands for the node's attribute `alpha`,
    and its ops are those of the model's opset.
    """

    name: str
    op: str
    replacement: str
    _: KW_ONLY
    domain: str = ""
    bound: float = 0.0
    """The largest error of the replacement, beyond rounding. It is 0 if the rule is exact."""
    when: Callable[[Node], bool] | None = field(default=None, repr=False)
    """A function that tests any further condition on the node."""

    def matches(self, node: Node) -> bool:
        """Tell whether the rule applies to a node."""
        return (node.domain, node.op) == (self.domain, self.op) and (self.when is None or self.when(node))
