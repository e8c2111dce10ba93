"""What speaks for and against a warp, and each of its points, as a few numbers free of unit and frame."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.nonrigid.search import Rival
from malca.nonrigid.solver import nearest_facing
from malca.nonrigid.surface_pair import SurfacePair
from malca.ops.neighbors import NeighborIndex
from malca.ops.sums import sum_by_label
from malca.scans.matched import MatchedPair

WARP_EVIDENCE = (
    "matched_share", "mean_match_chance", "source_overlap", "target_overlap", "mean_gap", "mean_likeness",
    "unlike_share", "expected_source_gap", "expected_target_gap", "mean_distance_to_match", "unmatched_share",
    "mean_strain", "max_strain", "violation_rate", "has_viewpoint", "source_is_whole", "target_is_whole",
    "first_matches_kept", "reversed_share",
)  # fmt: skip
POINT_EVIDENCE = (
    "log_odds", "both_whole", "gap", "gap_around", "likeness_around", "expected_around", "distance_to_match",
    "support", "support_around", "strain_around", "violations_around", "first_matches_around", "rival_distance",
)  # fmt: skip
_CONTACT, _FOLLOWED, _FARTHEST = 1.2, 8.0, 40.0


class WarpEvidence:
    """For a warp that has ``moved`` the source's surface. Each tensor ``(N,)`` is for that surface's points."""

    def __init__(self, matched: MatchedPair, surfaces: SurfacePair, matches: Correspondences, moved: Surface) -> None:
        self.matched, self.surfaces, self.matches, self.moved = matched, surfaces, matches, moved
        source, target = surfaces.shapes
        # A match that the warp does not follow, as another back end may not, is no evidence for it.
        rows = surfaces.source.tree.query(matches.source)[1][:, 0]
        followed = (moved.points[rows] - matches.target).norm(dim=1) < _FOLLOWED
        self.held, self.weights = rows[followed], matches.weights[followed]
        self.gaps, partners = (part[:, 0] for part in surfaces.target.tree.query(moved.points))
        own, other = source.feature_rows, target.feature_rows
        scores = (gather(matched.vectors[0], own) * gather(matched.vectors[1], other[partners])).sum(1)
        self.likeness = (scores - matched.log_partitions[0][own]).clamp(min=-12)
        self.expected = matched.overlap_logits[0][own].sigmoid(), matched.overlap_logits[1][other].sigmoid()
        self.unheld = (
            NeighborIndex(matches.source[followed])
            .query(surfaces.source.points, 1, _FARTHEST)[0][:, 0]
            .clamp(max=_FARTHEST)
        )
        self.strain = surfaces.length_changes(moved)[0].abs()
        self.seen_through = 0 * self.gaps
        if (free_space := matched.target.free_space) is not None:
            self.seen_through = (free_space.classify(moved.points[None])[0][0] & (self.gaps > 2)).float()

    @cached_property
    def _first_matches(self) -> tuple[Tensor, Tensor, Tensor]:
        """The matcher's own: their rows of the surface, their scores, and whether the warp keeps them."""
        source, target, scores = self.matched.locate(self.matched.matches)
        rows = self.surfaces.source.tree.query(source)[1][:, 0]
        return rows, scores, ((self.moved.points[rows] - target).norm(dim=1) < 3).float()

    def overall(self) -> dict[str, Tensor]:
        gaps, weights, target = self.gaps, self.weights, self.surfaces.target
        target_gaps, touching = self.moved.tree.query(target.points)[0][:, 0], (gaps < _CONTACT).float()
        facing = nearest_facing(self.moved.points[::3], self.moved.normals[::3], target, 2 * _CONTACT)[1] >= 0
        figures = {
            "matched_share": weights.sum() / len(self.matched.source.level.points),
            "mean_match_chance": _mean(weights, weights),
            "source_overlap": touching.mean(),
            "target_overlap": (target_gaps < _CONTACT).float().mean(),
            "mean_gap": _mean(gaps, touching),
            "mean_likeness": _mean(self.likeness, touching),
            "unlike_share": _mean((self.likeness < -7).float(), touching),
            "expected_source_gap": _mean(gaps.clamp(max=6), self.expected[0]),
            "expected_target_gap": _mean(target_gaps.clamp(max=6), self.expected[1]),
            "mean_distance_to_match": self.unheld.mean().log(),
            "unmatched_share": (self.unheld > 8).float().mean(),
            "mean_strain": (self.strain.mean() + 1e-3).log(),
            "max_strain": self.strain.max().log1p(),
            "violation_rate": (self.seen_through.mean() + 0.003).log(),
            "has_viewpoint": gaps.new_tensor(self.matched.target.viewpoint is not None),
            "source_is_whole": gaps.new_tensor(self.surfaces.shapes[0].whole),
            "target_is_whole": gaps.new_tensor(self.surfaces.shapes[1].whole),
            "first_matches_kept": _mean(self._first_matches[2], self._first_matches[1]),
            "reversed_share": (_mean((~facing).float(), touching[::3]) + 0.01).log(),
        }
        return {name: figure.nan_to_num(0, 0, 0) for name, figure in figures.items()}

    def by_point(self, log_odds: float, rivals: Sequence[Rival]) -> dict[str, Tensor]:
        """``log_odds`` are those of the whole warp."""
        surfaces, gaps, count = self.surfaces, self.gaps, len(self.gaps)
        rows, scores, kept = self._first_matches
        ends = surfaces.shapes[0].links[:, 0]
        columns = [
            gaps.clamp(max=6), self.likeness * (gaps < _CONTACT), self.expected[0],
            sum_by_label(self.weights, self.held, count),
            sum_by_label(self.strain, ends, count) / ends.bincount(minlength=count).clamp(min=1),
            self.seen_through, sum_by_label(scores * (2 * kept - 1), rows, count),
        ]  # fmt: skip
        near = surfaces.graph.smooth(torch.stack(columns, 1), surfaces.attachment, 0)
        wide = surfaces.graph.smooth(torch.stack(columns, 1), surfaces.attachment, 2)
        apart = 0 * gaps
        for rival in rivals:
            chance = torch.tensor(rival.log_odds - log_odds + 2).sigmoid()
            apart = torch.maximum(apart, chance * (rival.places - self.moved.points).norm(dim=1).clamp(max=10))
        figures = {
            "log_odds": torch.full_like(gaps, log_odds).clamp(-8, 8),
            "both_whole": torch.full_like(gaps, surfaces.whole),
            "gap": (gaps.clamp(max=_FARTHEST) + 0.5).log(),
            "gap_around": wide[:, 0].log1p(),
            "likeness_around": near[:, 1],
            "expected_around": near[:, 2],
            "distance_to_match": self.unheld.log1p(),
            "support": near[:, 3],
            "support_around": (wide[:, 3] + 0.003).log(),
            "strain_around": (wide[:, 4] + 0.01).log(),
            "violations_around": wide[:, 5].sqrt(),
            "first_matches_around": (100 * wide[:, 6]).asinh(),
            "rival_distance": apart.log1p(),
        }
        return {name: figure.nan_to_num(0, 0, 0) for name, figure in figures.items()}


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1)
