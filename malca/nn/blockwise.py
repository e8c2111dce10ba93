"""Reductions of the score matrix ``source @ target.T`` along both axes, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from malca._tensors import can_branch

_BLOCK = 1 << 18  # scores held at once; small enough to stay in cache
_SAFE_SCORE = 60


def log_partitions(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The logsumexp of each row ``(N,)`` and of each column ``(M,)``. Its backward pass takes linear memory too."""
    return _LogPartitions.apply(source, target)


@torch.no_grad()
def best_partners(source: Tensor, target: Tensor, row_bias: Tensor, column_bias: Tensor) -> tuple[Tensor, Tensor]:
    """The best column of each row and the best row of each column, of the scores plus both biases."""
    best_column = torch.empty_like(row_bias, dtype=torch.long)
    best_row, best = torch.zeros_like(column_bias, dtype=torch.long), torch.full_like(column_bias, -torch.inf)
    for rows in _blocks(source, target):
        scores = torch.addmm(column_bias, source[rows], target.T).add_(row_bias[rows, None])
        best_column[rows], peak = _best_in_rows(scores), scores.amax(0)
        best_row = torch.where(peak > best, _rows_of_peaks(scores, peak) + rows.start, best_row)
        best = torch.maximum(best, peak)
    return best_column, best_row


@torch.no_grad()
def best_columns(source: Tensor, target: Tensor, column_bias: Tensor) -> Tensor:
    """The first half of `best_partners`."""
    return torch.cat(
        [_best_in_rows(torch.addmm(column_bias, source[rows], target.T)) for rows in _blocks(source, target)]
    )


def _suits_numpy(scores: Tensor) -> bool:
    """Torch is several times slower at finding where a maximum lies."""
    return scores.is_cpu and scores.dtype == torch.float32 and can_branch()


def _best_in_rows(scores: Tensor) -> Tensor:
    return torch.from_numpy(scores.numpy().argmax(1)) if _suits_numpy(scores) else scores.max(1).indices


def _rows_of_peaks(scores: Tensor, peaks: Tensor) -> Tensor:
    """The first row in which each column has its peak."""
    if not _suits_numpy(scores):
        return scores.max(0).indices
    rows, columns = np.divmod(np.flatnonzero(scores.numpy() == peaks.numpy())[::-1], len(peaks))
    first = np.zeros(len(peaks), np.int64)
    first[columns] = rows
    return torch.from_numpy(first)


def _blocks(source: Tensor, target: Tensor) -> Iterator[slice]:
    step = max(128, _BLOCK // max(1, len(target)))
    return (slice(start, start + step) for start in range(0, len(source), step))


def _logsumexp(scores: Tensor, axis: int) -> Tensor:
    """Faster than torch's, which also guards against infinities."""
    peak = scores.amax(axis, keepdim=True)
    return (scores - peak).exp_().sum(axis).log_() + peak.squeeze(axis)


class _LogPartitions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        by_row, by_column = source.new_empty(len(source)), target.new_full((len(target),), -torch.inf)
        # Small scores need no shift before the exponential, so one serves both axes.
        small = source.norm(dim=1).max() * target.norm(dim=1).max() < _SAFE_SCORE
        for rows in _blocks(source, target):
            scores = source[rows] @ target.T
            if small:
                across, down = scores.exp_().sum(1).log_(), scores.sum(0).log_()
            else:
                across, down = _logsumexp(scores, 1), _logsumexp(scores, 0)
            by_row[rows], by_column = across, torch.logaddexp(by_column, down)
        ctx.save_for_backward(source, target, by_row, by_column)
        return by_row, by_column

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, row_grad: Tensor, column_grad: Tensor) -> tuple[Tensor, Tensor]:
        source, target, by_row, by_column = ctx.saved_tensors
        source_grad, target_grad = torch.empty_like(source), torch.zeros_like(target)
        for rows in _blocks(source, target):
            scores = source[rows] @ target.T
            grad = (scores - by_row[rows, None]).exp() * row_grad[rows, None] + (scores - by_column).exp() * column_grad
            source_grad[rows] = grad @ target
            target_grad += grad.T @ source[rows]
        return source_grad, target_grad
