"""Attention. In bfloat16 on a CPU, plain products take half the time of torch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor

CACHED_SCORES = 2**20  # as many as stay in a CPU's cache


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scaled: bool = False) -> Tensor:
    """All are (batch, heads, positions, head width). `mask` is true where a query may look, in every head."""
    if not queries.is_cpu or queries.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(queries, keys, values, mask, scale=1.0 if scaled else None)

    bias = None if mask is None else queries.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)

    def products(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        scores = (queries if scaled else queries * queries.shape[-1] ** -0.5) @ keys.mT
        return (scores if bias is None else scores.add_(bias)).softmax(-1) @ values

    heads = max(1, CACHED_SCORES // (queries.shape[2] * keys.shape[2])) if len(queries) == 1 else queries.shape[1]
    return torch.cat([*map(products, *(part.split(heads, 1) for part in (queries, keys, values)))], 1)
