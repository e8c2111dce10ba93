"""Growing a few right matches into many."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Self

from malca._tensors import Shapes, gather, mask_or_all, take_rows, usable_rows
from malca.geometry.procrustes import weighted_svd
from malca.matches import Matches
from malca.matching.consistency import anchored_compatibility, screen_locally, screen_second_order
from malca.matching.fused import fused_candidates
from malca.ops.devices import check_device
from malca.ops.distances import distances
from malca.ops.neighbors import NeighborIndex
from malca.ops.threads import fork_safe


class _Cloud(NamedTuple):
    """The real points of one cloud, centred, with unit features."""

    features: Tensor
    points: Tensor
    tree: NeighborIndex
    rows: Tensor  # in the caller's padded cloud
    places: Tensor  # of the caller's rows here; -1 for padding

    @classmethod
    def of(cls, features: Tensor, points: Tensor, mask: Tensor) -> Self:
        real = points[mask].double()
        centered = (real - real.mean(0)).float()
        places = torch.where(mask, mask.cumsum(0) - 1, -1)
        return cls(
            F.normalize(features[mask].float(), dim=-1), centered, NeighborIndex(centered), mask.nonzero()[:, 0], places
        )

    def regions(self, seeds: Tensor, size: int) -> Tensor:
        return self.tree.query(gather(self.points, seeds), min(size, len(self.points)))[1]


class LocalRematcher(nn.Module):
    """Matches again around the given matches, in neighbourhoods that shrink from round to round (eq. 11-17).

    In a round, each seed match spans a region in both clouds. The region's points are matched by
    `fused_neighbor_matching`. If enough of those matches agree, they give a local rigid fit, which then pairs the whole
    region. The regions' matches are merged and screened by second-order compatibility. A round that finds no
    such region changes nothing. The block has no parameters, and gives the same result on every call.

    Args:
        tolerance: how far two distances may differ and still agree, and how far a fitted point may lie from its
            partner. In the points' units; about their spacing is right.
        neighbors: the region's size in each round.
        budget: seeds times region size, in each round.
        k: of the fused neighbour matching.
        agreement: the share of a region's matches that must agree with one of them.
        rigid: whether the screening may assume that the whole motion is rigid, or only that it is so locally.
        fused: whether to use fused neighbour matching within a region, or each source point's nearest feature.
        seed: of the private generator that draws the seeds.

    Shape:
        The arguments of `MCALayer`, with `Matches` after the points, give `Matches`. A score is the cosine of the two
        features, mapped to 0 to 1; the highest comes first.

    Example:
        >>> generator = torch.Generator().manual_seed(0)
        >>> points, features = torch.rand(1, 300, 3, generator=generator), torch.randn(1, 300, 16, generator=generator)
        >>> one = Matches(torch.tensor([[[7, 7]]]), torch.ones(1, 1))
        >>> grown = LocalRematcher(0.05)(features, features, points, points + 1, one)
        >>> int(grown.mask.sum()) > 200, bool((grown.indices[..., 0] == grown.indices[..., 1]).all())
        (True, True)
    """

    def __init__(
        self,
        tolerance: float = 0.1,
        *,
        neighbors: Sequence[int] = (100, 34, 12, 4),
        budget: int = 10_000,
        k: int = 3,
        agreement: float = 0.5,
        rigid: bool = True,
        fused: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance}")
        if any(size < 3 for size in neighbors):
            raise ValueError(f"a region needs at least 3 neighbors, got {tuple(neighbors)}")
        self.tolerance, self.neighbors, self.budget = tolerance, tuple(neighbors), budget
        self.k, self.agreement, self.rigid, self.fused, self.seed = k, agreement, rigid, fused, seed

    @fork_safe
    @torch.no_grad()
    def forward(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        matches: Matches,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
    ) -> Matches:
        Shapes().pair(source_features, target_features, source_points, target_points, source_mask, target_mask)
        matches.check_rows(source_points, target_points)
        check_device(source_points.device)
        if not len(source_points):
            return Matches.of_no_pairs(source_features)
        source_mask = usable_rows(source_mask, source_features, source_points)
        target_mask = usable_rows(target_mask, target_features, target_points)
        sources = map(_Cloud.of, source_features, source_points, mask_or_all(source_mask, source_points))
        targets = map(_Cloud.of, target_features, target_points, mask_or_all(target_mask, target_points))
        given = (indices[real] for indices, real in zip(matches.indices, matches.mask, strict=True))
        with torch.autocast(source_points.device.type, enabled=False):
            indices, scores = Matches.stack(list(map(self._rematch, sources, targets, given)))
        return Matches(indices, scores.to(torch.promote_types(source_features.dtype, scores.dtype)))

    def _rematch(self, source: _Cloud, target: _Cloud, given: Tensor) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(self.seed)
        pairs = torch.stack([source.places[given[:, 0]], target.places[given[:, 1]]], -1)
        pairs = pairs[(pairs >= 0).all(-1)]
        for size in self.neighbors if len(pairs) else ():
            seeds = pairs[
                torch.randperm(len(pairs), generator=generator)[: max(1, self.budget // size)].to(pairs.device)
            ]
            found = self._match_regions(source, target, seeds, size)
            if len(found):
                ends = source.points[found[:, 0]], target.points[found[:, 1]], self.tolerance
                found = found[screen_second_order(*ends, generator) if self.rigid else screen_locally(*ends)]
            pairs = found if len(found) else pairs
        scores, order = ((1 + _cosines(source, target, pairs)) / 2).clamp(0, 1).sort(descending=True, stable=True)
        return torch.stack([source.rows[pairs[:, 0]], target.rows[pairs[:, 1]]], -1)[order], scores

    def _match_regions(self, source: _Cloud, target: _Cloud, seeds: Tensor, size: int) -> Tensor:
        """The distinct corrected matches ``(K, 2)`` of all valid regions."""
        source_rows, target_rows = source.regions(seeds[:, 0], size), target.regions(seeds[:, 1], size)
        source_region, target_region = gather(source.points, source_rows), gather(target.points, target_rows)
        similarity = gather(source.features, source_rows) @ gather(target.features, target_rows).mT
        i, j, kept = fused_candidates(-similarity, self.k)
        if not self.fused:
            kept = (torch.arange(kept.shape[1], device=kept.device) < source_rows.shape[1]).expand_as(kept)
        front = kept.argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
        i, j, kept = (x.gather(1, front) for x in (i, j, kept))
        p, q = take_rows(source_region, i), take_rows(target_region, j)

        # A region's first point is its seed.
        agree = anchored_compatibility(p, q, source_region[:, :1], target_region[:, :1], self.tolerance)
        agree &= kept[:, :, None] & kept[:, None]
        support = agree.sum(2)
        most, leader = support.max(1)
        fit = weighted_svd(p, q, support * take_rows(agree, leader))
        valid = fit.valid & (most >= 3) & (most >= self.agreement * kept.sum(1))

        gaps, nearest = distances(fit.apply(source_region), target_region).min(2)
        keys = source_rows * len(target.points) + target_rows.gather(1, nearest)
        return _merge(source, target, keys[valid[:, None] & (gaps <= self.tolerance)])


def _merge(source: _Cloud, target: _Cloud, keys: Tensor) -> Tensor:
    """Where regions disagree on a source point's partner, the most votes win, and then the most similar feature."""
    keys, votes = keys.unique(return_counts=True)
    pairs = torch.stack([keys // len(target.points), keys % len(target.points)], -1)
    merit = votes + _cosines(source, target, pairs) / 2
    best = merit.new_zeros(len(source.points)).scatter_reduce_(0, pairs[:, 0], merit, "amax")
    return pairs[merit == best[pairs[:, 0]]]


def _cosines(source: _Cloud, target: _Cloud, pairs: Tensor) -> Tensor:
    return (gather(source.features, pairs[:, 0]) * gather(target.features, pairs[:, 1])).sum(-1)
