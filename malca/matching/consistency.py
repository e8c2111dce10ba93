"""Tests of whether matches preserve distances."""

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.ops.compatibility import second_order_counts
from malca.ops.distances import distances
from malca.ops.neighbors import NeighborIndex

_VOTERS, _NEARBY_VOTERS = 256, 16
_LEAST_SUPPORT = 0.4  # of the best match's
_LEAST_LOCAL_SUPPORT = 0.15  # of the most that is possible


def anchored_compatibility(
    source: Tensor, target: Tensor, source_anchor: Tensor, target_anchor: Tensor, tolerance: float
) -> Tensor:
    """Eq. 15 for each region's matches ``(R, K, 3)`` and its anchor ``(R, 1, 3)``, as boolean ``(R, K, K)``.

    Two matches agree if both agree with the anchor within ``tolerance``, or with each other within half of it.
    """
    anchored = (distances(source, source_anchor) - distances(target, target_anchor)).abs() <= tolerance
    return (anchored & anchored.mT) | ((distances(source, source) - distances(target, target)).abs() <= tolerance / 2)


def screen_second_order(source: Tensor, target: Tensor, tolerance: float, generator: torch.Generator) -> Tensor:
    """The rows of the matches ``(K, 3)`` that share many compatible partners with their own partners.

    A bounded sample votes, so the cost is linear. There is no quota: a clean set is kept whole.
    """
    order = torch.randperm(len(source), generator=generator).to(source.device)
    ends = (F.pad(points[order], (0, 3)) for points in (source, target))
    seeds = torch.arange(len(order), device=order.device)
    support = second_order_counts(next(ends), next(ends), seeds, min(_VOTERS, len(order)), tolerance).sum(1)
    return order[support >= _LEAST_SUPPORT * support.max()].sort().values


def screen_locally(source: Tensor, target: Tensor, tolerance: float) -> Tensor:
    """The same test among each match's nearest ones only, which is all that a deforming shape can pass."""
    nearby = NeighborIndex(source).query(source, min(_NEARBY_VOTERS, len(source)))[1]
    p, q = gather(source, nearby), gather(target, nearby)
    agree = (distances(p, p) - distances(q, q)).abs() < tolerance
    own = (distances(source[:, None], p) - distances(target[:, None], q)).abs() < tolerance
    return ((agree & own & own.mT).float().mean((1, 2)) >= _LEAST_LOCAL_SUPPORT).nonzero()[:, 0]
