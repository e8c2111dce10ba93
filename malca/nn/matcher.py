"""Dual-softmax matching."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca._tensors import Shapes, gather, mask_or_all, usable_rows, zero_padding
from malca.matches import Matches
from malca.nn.blockwise import best_partners, log_partitions
from malca.nn.rotary import rotary_encode, rotary_positions
from malca.ops.threads import fork_safe


class DualSoftmaxMatcher(nn.Module):
    """Scores every pair of points, and picks those that are the best of their row and column (eq. 9-10).

    The confidence is a row softmax times a column softmax, computed in log space. Picking goes through the scores in
    blocks, so its memory is linear in the number of points, with or without gradients.

    Args:
        dim: the features' width.
        threshold: the least confidence of a match.
        mutual: whether a match must be the best of its row and its column, or of either.
        min_matches: when fewer pass, the most confident of the others make up this number.
        max_matches: the most to return, or None.
        temperature: scores are dot products divided by ``dim * temperature``.
        normalize: compare directions only; scores are then cosines divided by a temperature that is learned.
        overlap: learn from each feature the chance that its point has a partner, and multiply the confidence by it.
        rotary: whether scores see positions, through the rotary code. It depends on the clouds' orientation.
        unit: the rotary code's length, in the points' units.

    Shape:
        The arguments of `MCALayer` give `Matches`, the most confident first.

    Example:
        >>> features, points = torch.randn(1, 30, 64), torch.rand(1, 30, 3)
        >>> matches = DualSoftmaxMatcher(64, normalize=True)(features, features.flip(1), points, points.flip(1))
        >>> matches.indices.sum(-1).unique()
        tensor([29])
    """

    def __init__(
        self,
        dim: int,
        *,
        threshold: float = 0.05,
        mutual: bool = True,
        min_matches: int = 3,
        max_matches: int | None = None,
        temperature: float = 0.1,
        normalize: bool = False,
        overlap: bool = False,
        rotary: bool = False,
        unit: float = 0.08,
    ) -> None:
        super().__init__()
        self.dim, self.threshold, self.mutual = dim, threshold, mutual
        self.min_matches, self.max_matches = min_matches, max_matches
        self.temperature, self.rotary, self.unit = temperature, rotary, unit
        self.project = nn.Linear(dim, dim, bias=False)
        nn.init.orthogonal_(self.project.weight)
        self.log_sharpness = nn.Parameter(torch.zeros(())) if normalize else None
        self.overlap = nn.Linear(dim, 1) if overlap else None

    def embed(self, features: Tensor, points: Tensor, mask: Tensor | None = None) -> Tensor:
        """One cloud's vectors ``(B, N, dim)``, whose dot products with the other's are the scores."""
        vectors = self.project(zero_padding(features, mask))
        vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        if self.rotary:
            vectors = rotary_encode(vectors, rotary_positions(points, mask, self.unit))
        if self.log_sharpness is None:
            return vectors / math.sqrt(self.dim * self.temperature)
        return F.normalize(vectors, dim=-1) * (self.log_sharpness.exp() / self.temperature).sqrt()

    def overlap_logits(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """``(B, N)``: the log odds that a point has a partner; infinite without the ``overlap`` option."""
        if self.overlap is None:
            return features.new_full(features.shape[:-1], math.inf)
        return self.overlap(zero_padding(features, mask))[..., 0]

    @fork_safe
    def log_confidence(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
    ) -> Tensor:
        """The whole differentiable matrix ``(B, N, M)``, for a loss. Padding gets minus infinity."""
        Shapes(C=self.dim).pair(
            source_features, target_features, source_points, target_points, source_mask, target_mask
        )
        source, source_prior, source_mask = self._side(source_features, source_points, source_mask)
        target, target_prior, target_mask = self._side(target_features, target_points, target_mask)
        padding = ~(source_mask[:, :, None] & target_mask[:, None])
        scores = (source @ target.mT).to(source.dtype).masked_fill(padding, torch.finfo(source.dtype).min)
        log_confidence = (
            scores.log_softmax(2) + scores.log_softmax(1) + source_prior[:, :, None] + target_prior[:, None]
        )
        return log_confidence.masked_fill(padding, -math.inf)

    @fork_safe
    def forward(
        self,
        source_features: Tensor,
        target_features: Tensor,
        source_points: Tensor,
        target_points: Tensor,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
    ) -> Matches:
        Shapes(C=self.dim).pair(
            source_features, target_features, source_points, target_points, source_mask, target_mask
        )
        if not len(source_features):
            return Matches.of_no_pairs(source_features)
        sources = zip(*self._side(source_features, source_points, source_mask), strict=True)
        targets = zip(*self._side(target_features, target_points, target_mask), strict=True)
        return Matches.stack(list(map(self._match_pair, sources, targets)))

    def pick(self, source: Tensor, target: Tensor, row_bias: Tensor, column_bias: Tensor) -> tuple[Tensor, Tensor]:
        """One pair's matches ``(K, 2)`` and confidences ``(K,)``, from its embedded points and their log priors less
        their `log_partitions`."""
        best_column, best_row = best_partners(2 * source, target, row_bias, column_bias)
        rows, columns = (torch.arange(len(side), device=side.device) for side in (source, target))
        only_column = best_column[best_row] != columns
        i, j = torch.cat([rows, best_row[only_column]]), torch.cat([best_column, columns[only_column]])
        confidence = (
            (2 * (gather(source, i) * gather(target, j)).sum(-1) + row_bias[i] + column_bias[j]).clamp(max=0).exp()
        )
        passed = confidence >= self.threshold
        if self.mutual:
            passed &= F.pad(best_row[best_column] == rows, (0, len(i) - len(rows)))
        order = confidence.argsort(descending=True, stable=True)
        passed = passed[order]
        fill = (~passed).cumsum(0) <= self.min_matches - passed.sum()
        kept = order[passed | fill][: self.max_matches]
        return torch.stack([i, j], -1)[kept], confidence[kept]

    def _side(self, features: Tensor, points: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Vectors, log priors and the mask."""
        mask = usable_rows(mask, features, points)
        vectors = self.embed(features, points, mask)
        return vectors, F.logsigmoid(self.overlap_logits(features, mask).to(vectors.dtype)), mask_or_all(mask, points)

    def _match_pair(self, source: tuple[Tensor, ...], target: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        rows, columns = source[2].nonzero()[:, 0], target[2].nonzero()[:, 0]
        if not len(rows) or not len(columns):
            return rows.new_empty(0, 2), source[1][:0]
        with torch.autocast(rows.device.type, enabled=False):
            vectors = source[0][rows], target[0][columns]
            by_row, by_column = log_partitions(*vectors)
            pairs, confidence = self.pick(*vectors, source[1][rows] - by_row, target[1][columns] - by_column)
        return torch.stack([rows[pairs[:, 0]], columns[pairs[:, 1]]], -1), confidence
