"""The rigid motion that best maps one set of points onto another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from malca.geometry.transforms import to_matrix
from malca.ops.svd import proper_svd
from malca.ops.threads import fork_safe


@dataclass(frozen=True)
class RigidFit:
    """Unpacks as ``rotation, translation``, with ``target ≈ rotation @ source + translation``."""

    rotation: Tensor  # (..., 3, 3)
    translation: Tensor  # (..., 3)
    valid: Tensor  # (...); False where the rotation is not unique: no weight, one point, or points on a line

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.rotation, self.translation))

    @property
    def matrix(self) -> Tensor:
        """``(..., 4, 4)``."""
        return to_matrix(self.rotation, self.translation)

    def apply(self, points: Tensor) -> Tensor:
        """Move ``points`` ``(..., N, 3)``."""
        return points @ self.rotation.mT + self.translation[..., None, :]

    def inverse(self) -> "RigidFit":
        return RigidFit(self.rotation.mT, -(self.rotation * self.translation[..., None]).sum(-2), self.valid)


@fork_safe
def weighted_svd(source: Tensor, target: Tensor, weights: Tensor | None = None) -> RigidFit:
    """Minimise the weighted sum of ``|R source + t - target|²`` over rotations and translations (eq. 1, 17).

    The result is never a reflection, and it and its gradients are finite on symmetric and on degenerate input.
    A point of weight 0 may hold anything, NaN included. A problem with no weight, or with a NaN that has weight, gives
    the identity and is not ``valid``. Half precision is solved and returned in float32.

    Args:
        source, target: ``(..., N, 3)``.
        weights: ``(..., N)``, not negative; a boolean mask will do. Leading axes broadcast.

    Example:
        >>> source = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 2, 0]])
        >>> rotation, translation = weighted_svd(source, source + torch.tensor([1.0, 2, 3]))
        >>> translation.round().tolist()
        [1.0, 2.0, 3.0]
    """
    _check_shapes(source, target, weights)
    dtype = torch.promote_types(torch.result_type(source, target), torch.float32)
    weights = source.new_ones(source.shape[-2]) if weights is None else weights
    if (weights < 0).any():
        raise ValueError(f"weights must not be negative, got {float(weights.detach().min())}")
    with torch.autocast(source.device.type, enabled=False):
        source, target, weights = source.to(dtype), target.to(dtype), weights.to(dtype)[..., None]
        if not (source.sum() + target.sum() + weights.sum()).isfinite():
            finite = (source.isfinite() & target.isfinite()).all(-1, keepdim=True) & weights.isfinite()
            usable = finite & (finite | (weights == 0)).all(-2, keepdim=True)
            source, target, weights = (torch.where(usable, x, 0) for x in (source, target, weights))
        total = weights.sum(-2, keepdim=True)
        weights = weights / torch.where(total > 0, total, 1)
        source_mean, target_mean = weights.mT @ source, weights.mT @ target
        covariance = ((target - target_mean) * weights).mT @ (source - source_mean)
        return fit_from_moments(covariance, source_mean[..., 0, :], target_mean[..., 0, :])


def fit_from_moments(covariance: Tensor, source_mean: Tensor, target_mean: Tensor) -> RigidFit:
    """`weighted_svd`, given the means ``(..., 3)`` and the covariance ``(..., 3, 3)`` of target (rows) with source."""
    rotation, valid = _NearestRotation.apply(covariance.reshape(-1, 3, 3))
    rotation = rotation.view(covariance.shape)
    return RigidFit(
        rotation, target_mean - (rotation * source_mean[..., None, :]).sum(-1), valid.view(covariance.shape[:-2])
    )


def _check_shapes(source: Tensor, target: Tensor, weights: Tensor | None) -> None:
    if source.ndim < 2 or source.shape[-1] != 3:
        raise ValueError(f"source must have shape (..., N, 3), got {tuple(source.shape)}")
    if target.shape[-2:] != source.shape[-2:]:
        raise ValueError(f"target must have shape (..., {source.shape[-2]}, 3), got {tuple(target.shape)}")
    if weights is not None and weights.shape[-1:] != source.shape[-2:-1]:
        raise ValueError(f"weights must have shape (..., {source.shape[-2]}), got {tuple(weights.shape)}")


class _NearestRotation(torch.autograd.Function):
    """Its derivative divides by sums of singular values. The SVD's divides by differences, 0 under symmetry."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> tuple[Tensor, Tensor]:
        u, s, v = proper_svd(matrices)
        sums = s[:, :, None] + s[:, None]
        determined = sums > 30 * torch.finfo(s.dtype).eps * s[:, :1, None]
        ctx.save_for_backward(u, v, torch.where(determined, 1 / sums, 0))
        valid = determined[:, 1, 2].clone()
        ctx.mark_non_differentiable(valid)
        return torch.where(determined[:, :1, :1], u @ v.mT, torch.eye(3, dtype=s.dtype, device=s.device)), valid

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Tensor:
        u, v, inverse_sums = ctx.saved_tensors
        local = u.mT @ grad @ v
        return u @ ((local - local.mT) * inverse_sums) @ v.mT
