"""Fused neighbour matching: looser than mutual nearest neighbours, stricter than nearest neighbours."""

import torch
from torch import Tensor

from malca._padding import mask_or_all, take_rows, zero_padding
from malca._shapes import Shapes


@torch.no_grad()
def fused_neighbor_matching(
    source_features: Tensor,
    target_features: Tensor,
    k: int = 3,
    source_mask: Tensor | None = None,
    target_mask: Tensor | None = None,
) -> Tensor:
    """Match two points when one is the other's nearest neighbour and is in turn among its ``k`` nearest (eq. 13-14).

    Distances between features are Euclidean. ``k = 1`` gives mutual nearest neighbours.

    Shape:
        Features ``(B, N, C)`` and ``(B, M, C)``, and masks ``(B, N)`` and ``(B, M)``, give boolean ``(B, N, M)``.

    Example:
        >>> source, target = torch.tensor([[[0.0], [1.0]]]), torch.tensor([[[0.1], [0.3], [5.0]]])
        >>> fused_neighbor_matching(source, target, k=2).int().tolist()
        [[[1, 1, 0], [0, 1, 0]]]
    """
    shapes = Shapes()
    shapes.check("source_features", source_features, "B N C")
    shapes.check("target_features", target_features, "B M C")
    shapes.mask("source_mask", source_mask, "B N")
    shapes.mask("target_mask", target_mask, "B M")
    real = mask_or_all(source_mask, source_features)[:, :, None] & mask_or_all(target_mask, target_features)[:, None]
    if not real.numel():
        return real
    dtype = torch.promote_types(source_features.dtype, torch.float32)
    distances = torch.cdist(
        zero_padding(source_features, source_mask).to(dtype), zero_padding(target_features, target_mask).to(dtype)
    )
    rows, columns, kept = fused_candidates(distances.masked_fill(~real, torch.inf), k)
    votes = torch.zeros_like(distances).flatten(1).scatter_add_(1, rows * real.shape[2] + columns, kept.to(dtype))
    return (votes.view_as(real) > 0) & real


def fused_candidates(distances: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every row's and every column's nearest partner in ``distances`` ``(B, N, M)``, and whether it is a fused match.

    Returns rows, columns and that flag, each ``(B, N + M)``. A mutual match is flagged once.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    batch, height, width = distances.shape
    by_row = distances.topk(min(k, width), 2, largest=False).indices
    by_column = distances.mT.topk(min(k, height), 2, largest=False).indices
    rows, columns = (torch.arange(size, device=distances.device).expand(batch, -1) for size in (height, width))
    row_ranks = take_rows(by_column, by_row[..., 0]) == rows[..., None]
    column_ranks = take_rows(by_row, by_column[..., 0]) == columns[..., None]
    kept = torch.cat([row_ranks.any(-1), column_ranks[..., 1:].any(-1)], 1)
    return torch.cat([rows, by_column[..., 0]], 1), torch.cat([by_row[..., 0], columns], 1), kept
