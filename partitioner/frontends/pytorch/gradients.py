"""Makes sure that no gradient is lost in silence: a plan computes none, so `backward` has to fail."""

from collections.abc import Sequence
from typing import Any

import torch

from ...core.errors import RunError


class _NoGradient(torch.autograd.Function):
    """Ties a plan's output to the inputs that need gradients, so that `backward` fails and loses none."""

    @staticmethod
    def forward(context: Any, output: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return output.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise RunError(
            "A gradient is needed through a model that was compiled with backend='partitioner', which is for "
            "inference. Train the model itself, or call the compiled one under torch.no_grad()."
        )


def guarded(
    outputs: list[torch.Tensor], examples: Sequence[Any], inputs: Sequence[Any]
) -> list[torch.Tensor]:
    """Return the outputs. Those whose examples require a gradient do so too, and refuse to pass it on."""
    wanted = [getattr(like, "requires_grad", False) for like in examples]
    if not any(wanted):
        return outputs
    needy = [each for each in inputs if getattr(each, "requires_grad", False)]
    with torch.enable_grad():
        pairs = zip(outputs, wanted, strict=True)
        return [_NoGradient.apply(output, *needy) if tied else output for output, tied in pairs]
