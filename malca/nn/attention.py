"""Attention from one set of points to another, or to itself."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca.nn.rotary import rotary_encode

MlpInput = Literal["feature", "query"]


class Attention(nn.Module):
    """Adds to each feature an MLP of it, or of its query, and the message that it draws from ``context`` (eq. 6-8)."""

    def __init__(self, dim: int, heads: int = 4, mlp_input: MlpInput = "feature") -> None:
        super().__init__()
        if dim % heads:
            raise ValueError(f"dim must be a multiple of heads, got {dim} and {heads}")
        if mlp_input not in ("feature", "query"):
            raise ValueError(f"mlp_input must be feature or query, got {mlp_input!r}")
        self.heads, self.mlp_input = heads, mlp_input
        self.norm = nn.LayerNorm(dim)
        self.query, self.key, self.value = (nn.Linear(dim, dim, bias=False) for _ in range(3))
        self.mlp = nn.Sequential(nn.Linear(2 * dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))

    def forward(
        self,
        features: Tensor,
        context: Tensor,
        context_mask: Tensor | None = None,
        positions: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """``features`` ``(B, N, dim)`` and finite ``context`` ``(B, M, dim)``; ``positions`` for a rotary code."""
        own, other = self.norm(features), self.norm(context)
        query, key, value = self.query(own), self.key(other), self.value(other)
        kept = query if self.mlp_input == "query" else own
        if positions is not None:
            query, key = rotary_encode(query, positions[0]), rotary_encode(key, positions[1])
        allowed = None
        if context_mask is not None:
            # An empty context sends zeros; masking all of it would give NaN on some back ends.
            value = value * context_mask[..., None]
            allowed = (context_mask | ~context_mask.any(1, keepdim=True))[:, None, None]
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        message = F.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
        return features + self.mlp(torch.cat([kept, message], -1))
