"""Fused neighbour matching: looser than mutual nearest neighbours, stricter than nearest neighbours."""

import torch
from torch import Tensor

from malca._tensors import Shapes, mask_or_all, take_rows, usable_rows, zero_padding
from malca.ops.threads import fork_safe

_BLOCK = 1 << 21


@fork_safe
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
    source_mask, target_mask = usable_rows(source_mask, source_features), usable_rows(target_mask, target_features)
    masks = mask_or_all(source_mask, source_features), mask_or_all(target_mask, target_features)
    matched = masks[0].new_zeros(*masks[0].shape, masks[1].shape[1])
    if not matched.numel():
        return matched
    dtype = torch.promote_types(torch.promote_types(source_features.dtype, target_features.dtype), torch.float32)
    source, target = (
        zero_padding(*side).to(dtype) for side in ((source_features, source_mask), (target_features, target_mask))
    )
    # Distances come from a matrix product, which loses them when the features lie far from the origin.
    center = source.sum(1, keepdim=True) / masks[0].sum(1).clamp(min=1)[:, None, None]
    source, target = source - center, target - center
    rows, columns, kept = _fuse(_nearest(source, target, target_mask, k), _nearest(target, source, source_mask, k))
    kept &= masks[0].gather(1, rows) & masks[1].gather(1, columns)
    matched[kept.nonzero()[:, 0], rows[kept], columns[kept]] = True
    return matched


def _nearest(own: Tensor, other: Tensor, other_mask: Tensor | None, k: int) -> Tensor:
    """In blocks that stay in cache."""
    found = []
    for block in own.split(max(64, _BLOCK // other.shape[:2].numel()), 1):
        distances = torch.cdist(block, other)
        found.append(
            _smallest(distances if other_mask is None else distances.masked_fill_(~other_mask[:, None], torch.inf), k)
        )
    return torch.cat(found, 1)


def _smallest(distances: Tensor, k: int) -> Tensor:
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    return distances.topk(min(k, distances.shape[2]), largest=False).indices


def fused_candidates(distances: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every row's and every column's nearest partner in ``distances`` ``(B, N, M)``, and whether it is a fused match.

    Returns rows, columns and that flag, each ``(B, N + M)``. A mutual match is flagged once.
    """
    return _fuse(_smallest(distances, k), _smallest(distances.mT, k))


def _fuse(by_row: Tensor, by_column: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = (
        torch.arange(side.shape[1], device=side.device).expand(len(side), -1) for side in (by_row, by_column)
    )
    row_ranks = take_rows(by_column, by_row[..., 0]) == rows[..., None]
    column_ranks = take_rows(by_row, by_column[..., 0]) == columns[..., None]
    kept = torch.cat([row_ranks.any(-1), column_ranks[..., 1:].any(-1)], 1)
    return torch.cat([rows, by_column[..., 0]], 1), torch.cat([by_row[..., 0], columns], 1), kept
