"""A fixed number of candidate poses from matches of which few may be right."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from torch import Tensor

from malca.geometry.motions import moments
from malca.geometry.procrustes import RigidFit, fit_from_moments
from malca.matching.growth import grow_poses
from malca.ops.compatibility import second_order_counts
from malca.ops.jit import as_array

INLIER_RADIUS = 2.2
LENGTH_TOLERANCE, NORMAL_TOLERANCE = 1.6, 0.6
_LEVELLING = 3000.0  # square voxels: far above the variance of a patch of matches, so the vertical decides the tilt
_SLOPE_TOLERANCE, _TILT = 0.35, 0.04  # of a normal's vertical part; radians by which the two verticals may disagree

Up = tuple[Tensor, Tensor]  # the vertical (3,) in the source's frame and in the target's


class MatchSet:
    """Matches as positions and normals ``(K, 6)``, the most confident first, arranged for scoring many poses at once.

    A squared residual is linear in 17 products of the two ends, and so are a fit's moments, so either is one matrix
    product for all poses. With ``up``, the poses that are proposed keep the vertical.
    """

    def __init__(self, source: Tensor, target: Tensor, weights: Tensor, signed: bool, up: Up | None = None) -> None:
        self.source, self.target, self.weights, self.signed, self.up = source, target, weights, signed, up

    @cached_property
    def _products(self) -> Tensor:
        p, q = self.source.T[:3].contiguous(), self.target.T[:3].contiguous()
        squares = (p.square() + q.square()).sum(0, keepdim=True)
        return torch.cat([(q[:, None] * p).flatten(0, 1), p, q, torch.ones_like(squares), squares])

    def upright(self, up: Up) -> "MatchSet":
        """The matches whose two surfaces slope alike. A short normal says little, and passes."""
        up = up[0].to(self.source), up[1].to(self.source)
        own, other = (end[:, 3:] for end in (self.source, self.target))
        slopes = torch.stack([F.normalize(own) @ up[0], F.normalize(other) @ up[1]])
        difference = (slopes if self.signed else slopes.abs()).diff(dim=0)[0].abs()
        kept = difference * torch.minimum(own.norm(dim=1), other.norm(dim=1)) < _SLOPE_TOLERANCE
        kept |= ~kept.any()
        return MatchSet(self.source[kept], self.target[kept], self.weights[kept], self.signed, up)

    def inliers(self, poses: Tensor, radius: float = INLIER_RADIUS) -> Tensor:
        """``(H, K)``: 1 for an exact match under the pose, falling to 0 at ``radius``."""
        rotation, t = poses[..., :3, :3], poses[..., :3, 3]
        length = t.square().sum(-1, keepdim=True)
        factors = [
            -2 * rotation.flatten(-2),
            2 * (rotation * t[..., None]).sum(-2),
            -2 * t,
            length - radius**2,
            torch.ones_like(length),
        ]
        return ((torch.cat(factors, -1) / -(radius**2)) @ self._products).clamp_(min=0)

    def refit(self, poses: Tensor, radius: float) -> Tensor:
        fit = self.fit(self.inliers(poses, radius))
        return torch.where(fit.valid[..., None, None], fit.matrix, poses)

    def fit(self, shares: Tensor) -> RigidFit:
        """One fit for each row of ``shares`` ``(H, K)``."""
        sums = shares @ (self._products[:16] * self.weights).T
        outer, p, q, _ = (sums / sums[..., 15:].clamp(min=1e-9)).split_with_sizes([9, 3, 3, 1], -1)
        return fit_from_moments(outer.unflatten(-1, (3, 3)) - q[..., None] * p[..., None, :], p, q)


def propose_poses(matches: MatchSet, seeds: int) -> tuple[Tensor, Tensor]:
    """Poses ``(H, 4, 4)`` and their support ``(H,)``. Each seed is fitted with its best second-order partners."""
    source, target, count = matches.source, matches.target, len(matches.weights)
    # Denser among the confident matches, but reaching the last: confidence is no guide in a repetitive scene.
    share = np.linspace(0, 1, min(seeds, count))
    rows = torch.from_numpy(np.arange(len(share)) + share**3 * (count - len(share))).long().to(source.device)
    counts = second_order_counts(source, target, rows, count, LENGTH_TOLERANCE, NORMAL_TOLERANCE, matches.signed)
    levelling = np.zeros((3, 3))
    if matches.up:  # a pose that keeps the vertical lifts all its matches alike
        places = source[:, :3]
        rises = target[:, :3] @ matches.up[1] - places @ matches.up[0]
        counts *= (rises[rows, None] - rises).abs() < LENGTH_TOLERANCE + _TILT * torch.cdist(places[rows], places)
        levelling += _LEVELLING * as_array(matches.up[1].outer(matches.up[0]))
    ends = as_array(torch.cat([source.T[:3], target.T[:3], matches.weights[None]]))
    poses, support = grow_poses(as_array(counts), ends, levelling, INLIER_RADIUS)
    return torch.from_numpy(poses).to(source), torch.from_numpy(support).to(source)


def pose_distances(poses: Tensor, others: Tensor, points: Tensor) -> Tensor:
    """``(H, G)``: the root mean square distance between where two poses put ``points``."""
    root = _spread_of(points)
    return torch.from_numpy(cdist(_whitened(poses, root), _whitened(others, root))).to(poses)


def distinct_poses(poses: Tensor, scores: Tensor, points: Tensor, count: int, separation: float) -> Tensor:
    """The rows of the best ``count`` poses that move ``points`` at least ``separation`` apart."""
    order = scores.argsort(descending=True, stable=True).numpy(force=True)
    places, kept = _whitened(poses, _spread_of(points))[order], [0]
    free = cdist(places[:1], places)[0] >= separation
    while len(kept) < count and free.any():
        kept.append(row := int(free.argmax()))
        free &= cdist(places[row : row + 1], places)[0] >= separation
    return torch.from_numpy(order[kept]).to(poses.device)


def _spread_of(points: Tensor) -> np.ndarray:
    """``(4, 4)``: a root of the homogeneous points' mean outer product."""
    homogeneous = np.ones((len(points), 4))
    homogeneous[:, :3] = as_array(points)
    spread, axes = np.linalg.eigh(moments(homogeneous, np.full(len(points), 1 / len(points))))
    return axes * np.sqrt(spread.clip(0))


def _whitened(poses: Tensor, root: np.ndarray) -> np.ndarray:
    return (as_array(poses)[:, :3].reshape(-1, 4) @ root).reshape(-1, 12)
