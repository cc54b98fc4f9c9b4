"""Plain forms of the functions that dynamo captures and torch's exporters cannot handle.

In inference, torch's own attention layers call fused kernels, which have no translation into ONNX.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PADDING_MASK = 1
"""The kind of mask that has one row for each item of the batch. The others broadcast as they are."""


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = (
        functional.linear(*parts).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for parts in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = (query * (width // heads) ** -0.5) @ key.transpose(2, 3)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (gelu, norm_first, epsilon), masks = rest[:4], rest[4:7], rest[15:]
    first_norm, second_norm, widen, narrow = (rest[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = (*masks, None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        return _attention(y, y, y, width, heads, *projections, mask=mask, mask_type=mask_type)[0]  # type: ignore[misc]

    def feed(y: Tensor) -> Tensor:
        activation = functional.gelu if gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *widen)), *narrow)

    for block, norm in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, epsilon)
    return x


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
    torch._C._autograd._get_data_attr: torch.detach,
    torch._C._set_grad_enabled: lambda enabled: None,  # The graph's last mode is set after its plan has run.
}
