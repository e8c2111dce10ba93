"""Robust ICP for many poses at once, with feature matches holding the directions that the surfaces leave free."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from malca._padding import gather
from malca.geometry.transforms import cross_matrix, rotate, to_matrix, transform
from malca.ops.neighbors import NeighborIndex


class Surface(NamedTuple):
    index: NeighborIndex
    normals: Tensor


class Anchors(NamedTuple):
    """Matched points ``(H, K, 3)`` for each pose, and their weights ``(H, K)``."""

    source: Tensor
    target: Tensor
    weights: Tensor


def refine_poses(
    poses: Tensor, points: Tensor, normals: Tensor, target: Surface, anchors: Anchors, radii: Sequence[float]
) -> Tensor:
    """One Gauss-Newton step for each of the ``radii``, within which a source point finds its partner."""
    for radius in radii:
        moved = transform(poses, points)
        rows, residuals, weights = surface_terms(moved, rotate(poses, normals), target, radius)
        weighted = (rows * weights[..., None]).mT
        hessian, gradient = _anchor_terms(poses, anchors)
        hessian = hessian + weighted @ rows + 1e-3 * torch.eye(6, device=poses.device)
        step = torch.linalg.solve_ex(hessian.double(), (gradient + weighted @ residuals[..., None]).double()).result[
            ..., 0
        ]
        poses = _exponential(step.nan_to_num(0, 0, 0).float()) @ poses
    return poses


def surface_terms(points: Tensor, normals: Tensor, target: Surface, radius: float) -> tuple[Tensor, Tensor, Tensor]:
    """Jacobian rows ``(H, N, 6)``, residuals and weights ``(H, N)`` of the distance along the two ends' mean normal.

    With the mean normal, a curved surface sampled at different places has no residual.
    """
    nearest = target.index.query(points, 1, radius)[1][..., 0]
    found = nearest.clamp(min=0)
    other = gather(target.normals, found)
    agreement = _dot(normals, other)
    direction = torch.addcmul(other, normals, agreement.sign()[..., None]) / 2
    residuals = _dot(gather(target.index.points, found) - points, direction)
    weights = (nearest >= 0) * agreement.square() / (1 + (3 * residuals / radius).square()).square()
    return torch.cat([torch.linalg.cross(points, direction), direction], -1), residuals, weights


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b) @ a.new_ones(3)  # several times faster than a sum over so short an axis


def _anchor_terms(poses: Tensor, anchors: Anchors) -> tuple[Tensor, Tensor]:
    moved = transform(poses, anchors.source)
    offsets = anchors.target - moved
    weights = anchors.weights / (1 + _dot(offsets, offsets) / 4).square()
    rows = torch.cat([-cross_matrix(moved), torch.eye(3, device=poses.device).expand(*moved.shape, 3)], -1)
    weighted = (rows * weights[..., None, None]).flatten(1, 2).mT
    return weighted @ rows.flatten(1, 2), weighted @ offsets.flatten(1)[..., None]


def _exponential(steps: Tensor) -> Tensor:
    """Rotation vector and shift ``(H, 6)`` as poses, by Cayley's formula."""
    half = cross_matrix(steps[:, :3] / 2)
    scale = 2 / (1 + steps[:, :3].square().sum(1) / 4)
    return to_matrix(torch.eye(3, device=steps.device) + scale[:, None, None] * (half + half @ half), steps[:, 3:])
