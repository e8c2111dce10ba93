"""The rigid motion that best maps one set of points onto another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from malca._tensors import can_branch, surely_finite
from malca.geometry.transforms import cross_matrix, to_matrix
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


# So that a function under ``torch.func`` may return one.
register_pytree_node(RigidFit, lambda fit: ([*fit, fit.valid], None), lambda parts, _: RigidFit(*parts))


@fork_safe
def weighted_svd(source: Tensor, target: Tensor, weights: Tensor | None = None) -> RigidFit:
    """Minimise the weighted sum of ``|R source + t - target|²`` over rotations and translations (eq. 1, 17).

    The result is never a reflection, and it and its gradients are finite on symmetric and on degenerate input.
    A point of weight 0 may hold anything, NaN included. A problem with no weight, or with a NaN that has weight, gives
    the identity and is not ``valid``. Half precision is solved and returned in float32.
    It works under ``torch.func`` and ``torch.compile``; there a negative weight counts as NaN, and raises no error.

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
    if can_branch() and (weights < 0).any():
        raise ValueError(f"weights must not be negative, got {float(weights.detach().min())}")
    with torch.autocast(source.device.type, enabled=False):
        source, target, weights = source.to(dtype), target.to(dtype), weights.to(dtype)[..., None]
        if not surely_finite(source, target, weights):
            finite = (source.isfinite() & target.isfinite()).all(-1, keepdim=True) & weights.isfinite() & (weights >= 0)
            usable = finite & (finite | (weights == 0)).all(-2, keepdim=True)
            source, target, weights = (torch.where(usable, x, 0) for x in (source, target, weights))
        total = weights.sum(-2, keepdim=True)
        weights = weights / torch.where(total > 0, total, 1)
        source_mean, target_mean = weights.mT @ source, weights.mT @ target
        covariance = ((target - target_mean) * weights).mT @ (source - source_mean)
        return fit_from_moments(covariance, source_mean[..., 0, :], target_mean[..., 0, :])


def fit_from_moments(covariance: Tensor, source_mean: Tensor, target_mean: Tensor) -> RigidFit:
    """`weighted_svd`, given the means ``(..., 3)`` and the covariance ``(..., 3, 3)`` of target (rows) with source."""
    # Going through autograd costs more than a small batch's arithmetic.
    plain = can_branch() and torch.is_inference_mode_enabled()
    rotation, values, _ = (_NearestRotation.forward if plain else _NearestRotation.apply)(covariance)
    valid = values[..., 1] + values[..., 2] > _least_sum(values)
    return RigidFit(rotation, target_mean - (rotation * source_mean[..., None, :]).sum(-1), valid)


def _check_shapes(source: Tensor, target: Tensor, weights: Tensor | None) -> None:
    if source.ndim < 2 or source.shape[-1] != 3:
        raise ValueError(f"source must have shape (..., N, 3), got {tuple(source.shape)}")
    if target.shape[-2:] != source.shape[-2:]:
        raise ValueError(f"target must have shape (..., {source.shape[-2]}, 3), got {tuple(target.shape)}")
    if weights is not None and weights.shape[-1:] != source.shape[-2:-1]:
        raise ValueError(f"weights must have shape (..., {source.shape[-2]}), got {tuple(weights.shape)}")


def _least_sum(values: Tensor) -> Tensor:
    """Two of the singular ``values`` ``(..., 3)`` fix the turn about the third's axis if their sum is above this."""
    return 30 * torch.finfo(values.dtype).eps * values[..., 0]


class _NearestRotation(torch.autograd.Function):
    """Its derivative divides by sums of singular values. The SVD's divides by differences, 0 under symmetry."""

    @staticmethod
    def forward(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rotations, the singular values and the right singular vectors of ``(..., 3, 3)``."""
        u, s, v = (part.view(*matrices.shape[:-2], *part.shape[1:]) for part in proper_svd(matrices.reshape(-1, 3, 3)))
        return torch.where(s[..., :1, None] > 0, u @ v.mT, torch.eye(3, dtype=s.dtype, device=s.device)), s, v

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*inputs, *output)
        ctx.save_for_forward(*inputs, *output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return _rotation_change(grads[0], *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *changes: Tensor) -> tuple[Tensor, None, None]:
        return _rotation_change(changes[0], *ctx.saved_tensors), None, None

    @staticmethod
    def vmap(_info: Any, axes: tuple[int], *matrices: Tensor) -> tuple[Any, tuple[int, int, int]]:
        return _NearestRotation.apply(matrices[0].movedim(axes[0], 0)), (0, 0, 0)


def _rotation_change(change: Tensor, matrices: Tensor, rotation: Tensor, s: Tensor, v: Tensor) -> Tensor:
    """How the nearest rotation follows a ``change`` of the matrices; it does not turn about an axis that is free.

    The map is its own adjoint, so it serves both modes. It is differentiable in turn: ``s`` and ``v`` only give the
    scale and the free axes.
    """
    with torch.autocast(s.device.type, enabled=False):
        eye = torch.eye(3, dtype=s.dtype, device=s.device)
        scale = torch.where(s[..., :1, None] > 0, s[..., :1, None], 1)
        free = (v * (s.roll(1, -1) + s.roll(2, -1) <= _least_sum(s)[..., None])[..., None, :]) @ v.mT  # a projection
        stretch = rotation.mT @ matrices / scale  # symmetric
        stiffness = stretch.diagonal(0, -2, -1).sum(-1)[..., None, None] * eye - stretch + free
        cofactors = torch.linalg.cross(stiffness.roll(-1, -2), stiffness.roll(-2, -2))
        determinant = (cofactors[..., :1, :] * stiffness[..., :1, :]).sum(-1, keepdim=True)
        torque = torch.linalg.cross(rotation.mT @ change, eye.expand_as(change)).sum(-2)[..., None]
        turn = (eye - free) @ cofactors @ torque / (determinant * scale)
        return rotation @ cross_matrix(turn[..., 0])
