"""Dual-softmax matching."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca._padding import mask_or_all, zero_padding
from malca._shapes import Shapes
from malca.matches import Matches
from malca.nn.rotary import rotary_encode, rotary_positions

_BLOCK = 1 << 19  # scores held at once; small enough to stay in cache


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
        sources = zip(*self._side(source_features, source_points, source_mask), strict=True)
        targets = zip(*self._side(target_features, target_points, target_mask), strict=True)
        picked = []
        for (source, source_prior, real_rows), (target, target_prior, real_columns) in zip(
            sources, targets, strict=True
        ):
            rows, columns = real_rows.nonzero()[:, 0], real_columns.nonzero()[:, 0]
            with torch.autocast(source.device.type, enabled=False):
                i, j, confidence = self._pick(source[rows], target[columns], source_prior[rows], target_prior[columns])
            picked.append((torch.stack([rows[i], columns[j]], -1), confidence))
        return Matches.stack(picked)

    def _side(self, features: Tensor, points: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        vectors = self.embed(features, points, mask)
        return vectors, F.logsigmoid(self.overlap_logits(features, mask).to(vectors.dtype)), mask_or_all(mask, points)

    def _pick(self, source: Tensor, target: Tensor, source_prior: Tensor, target_prior: Tensor) -> tuple[Tensor, ...]:
        rows, columns = (torch.arange(len(side), device=side.device) for side in (source, target))
        if not len(rows) or not len(columns):
            return rows[:0], columns[:0], source_prior[:0]
        row_bias, column_bias = (
            source_prior - log_partition(source, target),
            target_prior - log_partition(target, source),
        )
        best_column, best_row = _best(source, target, column_bias), _best(target, source, row_bias)
        mutual = best_row[best_column] == rows
        only_column = best_column[best_row] != columns
        i, j = torch.cat([rows, best_row[only_column]]), torch.cat([best_column, columns[only_column]])
        confidence = (2 * (source[i] * target[j]).sum(-1) + row_bias[i] + column_bias[j]).clamp(max=0).exp()
        passed = confidence >= self.threshold
        if self.mutual:
            passed &= F.pad(mutual, (0, len(i) - len(rows)))
        order = confidence.argsort(descending=True, stable=True)
        passed = passed[order]
        fill = (~passed).cumsum(0) <= self.min_matches - passed.sum()
        kept = order[passed | fill][: self.max_matches]
        return i[kept], j[kept], confidence[kept]


def log_partition(own: Tensor, other: Tensor) -> Tensor:
    """``logsumexp(own @ other.T, 1)``, in linear memory."""
    return _LogPartition.apply(own, other)


def _rows_at_once(other: Tensor) -> int:
    return max(64, _BLOCK // len(other))


@torch.no_grad()
def _best(own: Tensor, other: Tensor, bias: Tensor) -> Tensor:
    """For each row of ``own``, the row of ``other`` with the highest confidence."""
    best = torch.empty(len(own), dtype=torch.long, device=own.device)
    for block, out in zip(own.split(_rows_at_once(other)), best.split(_rows_at_once(other)), strict=True):
        out.copy_(torch.addmm(bias, block, other.T, alpha=2).max(1).indices)
    return best


class _LogPartition(torch.autograd.Function):
    """Works in blocks, which the backward pass computes again instead of keeping."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor) -> Tensor:
        totals, step = own.new_empty(len(own)), _rows_at_once(other)
        for block, out in zip(own.split(step), totals.split(step), strict=True):
            scores = block @ other.T
            peak = scores.amax(1, keepdim=True)
            torch.add(scores.sub_(peak).exp_().sum(1).log_(), peak[:, 0], out=out)
        ctx.save_for_backward(own, other, totals)
        return totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        own, other, totals = ctx.saved_tensors
        grad_own, grad_other = torch.empty_like(own), torch.zeros_like(other)
        parts = (tensor.split(_rows_at_once(other)) for tensor in (own, totals, grad, grad_own))
        for block, total, weight, out in zip(*parts, strict=True):
            shares = (block @ other.T - total[:, None]).exp() * weight[:, None]
            out.copy_(shares @ other)
            grad_other += shares.T @ block
        return grad_own, grad_other
