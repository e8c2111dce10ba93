"""The main planes of a scan. They reach beyond an overlap, so they can speak where that is too small to."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from malca.geometry.patches import dot, unit
from malca.geometry.scale import sample_rows

_POINTS, _SEEDS, _DIRECTIONS = 800, 96, 8
_SPREAD, _DISTINCT, _ALIGNED = map(math.radians, (6, 18, 5))  # of a plane's normals; of two planes; of two scans'
_NEARLY = math.radians(16)  # planes that miss being parallel or square by this much count a quarter
_OUTLYING = 0.02  # the share of a scan that may lie behind its own wall
_THICKNESS, _MARGIN, _BEND = 2.5, 2.0, 0.05  # voxels; voxels; voxels for each one from the scan's centre


class MainPlanes(NamedTuple):
    """The directions that most of a scan's surface shares, and the floors and walls that bound it."""

    directions: Tensor  # (M, 3), unit normals of either sign
    shares: Tensor  # (M,), of the surface
    bounds: Tensor  # (2M,), how far the scan reaches along each direction, and then against each
    walls: Tensor  # (2M,), the share of the surface that lies at each bound and faces inward

    @classmethod
    def of(cls, points: Tensor, normals: Tensor, facing: Tensor) -> "MainPlanes":
        """Of ``points`` ``(N, 3)`` in voxels about their centre, with a level's ``normals`` and ``facing``."""
        points, normals, facing = (sample_rows(each, _POINTS) for each in (points, normals, facing))
        flatness, normals = dot(normals, normals) ** 4 / len(points), unit(normals)
        directions, shares = _modes(normals, flatness)
        outward = torch.cat([directions, -directions])
        heights, cosines = outward @ points.T, outward @ normals.T
        bounds = heights.topk(1 + int(_OUTLYING * len(points))).values[:, -1]
        at_bound = (heights > bounds[:, None] - _THICKNESS) & (cosines.abs() > math.cos(_DISTINCT))
        walls = (at_bound * (1 - cosines * facing).clamp(min=0) / 2) @ flatness
        return cls(directions, shares, bounds, walls * (shares > 0).repeat(2))

    @property
    def weights(self) -> Tensor:
        """``(M,)``. Roots, so that a floor does not drown the walls, which alone tell the heading."""
        return (self.shares / (self.shares.sum() + 1e-6)).sqrt()

    def alignment(self, rotations: Tensor, other: "MainPlanes") -> tuple[Tensor, Tensor]:
        """``(H,)`` each: how much of this scan, so turned, is parallel to the other's planes, and square to them."""
        cosines = (self.directions @ rotations.mT @ other.directions.T).abs()
        weights = self.weights.outer(other.weights)
        parallel, square = _nearly_parallel(cosines, _ALIGNED), (cosines.square() / (-2 * _ALIGNED**2)).exp()
        return (parallel * weights).sum((1, 2)), (square * weights).sum((1, 2))

    def squaring(self, rotations: Tensor, other: "MainPlanes") -> tuple[Tensor, Tensor]:
        """``(H, 3, 3)`` and ``(H, 3)``: the normal equations of the small turn that makes the planes that are nearly
        parallel or square to the other's exactly so."""
        turned, weights = self.directions @ rotations.mT, self.shares.outer(other.shares).sqrt()
        cosines = turned @ other.directions.T
        parallel, square = (weights / (1 + off / _NEARLY**2).square() for off in (1 - cosines**2, cosines**2))
        axes = torch.linalg.cross(turned[:, :, None], other.directions[None, None]).flatten(1, 2)
        along = turned.mT @ (parallel.sum(2, keepdim=True) * turned)  # a turn about its normal leaves a plane alone
        hessian = axes.mT @ (square.flatten(1)[..., None] * axes) - along
        hessian.diagonal(dim1=1, dim2=2).add_(parallel.sum((1, 2))[:, None])
        return hessian, (((parallel - square) * cosines).flatten(1)[:, None] @ axes)[:, 0]

    def behind_walls(self, points: Tensor) -> Tensor:
        """``(H,)``: the share of ``points`` ``(H, N, 3)`` behind each wall, summed by how large the wall is."""
        slack = _MARGIN + _BEND * dot(points, points).sqrt()[..., None]
        heights = points @ torch.cat([self.directions, -self.directions]).T
        return (heights > self.bounds + slack).float().mean(1) @ self.walls.sqrt()


def _modes(normals: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """By mean shift. A direction close to a stronger one keeps no share."""
    seeds = sample_rows(normals, _SEEDS)
    for _ in range(3):
        cosines = seeds @ normals.T
        votes = _nearly_parallel(cosines.abs(), _SPREAD) * weights
        seeds = unit(votes.copysign(cosines) @ normals)
    # A pipe or a ball has twice the normals in a cone twice as wide, or more. A plane has no more.
    wider = _nearly_parallel(cosines.abs(), 2 * _SPREAD) @ weights
    shares, order = (2 * votes.sum(1) - wider).clamp(min=0).sort(descending=True, stable=True)
    seeds = seeds[order]
    outshone = ((seeds @ seeds.T).abs() > math.cos(_DISTINCT)).tril(-1).any(1)
    shares, rows = (shares * ~outshone).topk(min(_DIRECTIONS, len(shares)))
    return seeds[rows], shares


def _nearly_parallel(cosines: Tensor, spread: float) -> Tensor:
    return ((cosines - 1) / spread**2).clamp(min=-30).exp()  # a smaller power is denormal, and slow
