"""A fixed number of candidate poses from matches of which few may be right."""

import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.procrustes import RigidFit, fit_from_moments
from malca.ops.compatibility import second_order_counts

INLIER_RADIUS = 2.2
LENGTH_TOLERANCE, NORMAL_TOLERANCE = 1.6, 0.6
_PARTNERS = 20
_LEVELLING = 3000.0  # square voxels: far above the variance of a patch of matches, so the vertical decides the tilt
_SLOPE_TOLERANCE, _TILT = 0.35, 0.04  # of a normal's vertical part; radians by which the two verticals may disagree

Up = tuple[Tensor, Tensor]  # the vertical (3,) in the source's frame and in the target's


class MatchSet:
    """Matches as positions and normals ``(K, 6)``, the most confident first, arranged for scoring many poses at once.

    A squared residual is linear in 17 products of the two ends, and so are a fit's moments, so either is one matrix
    product for all poses. With ``up``, every fit keeps the vertical. Ends ``(S, K, 6)`` are several sets side by side,
    whose poses have that leading axis too.
    """

    def __init__(self, source: Tensor, target: Tensor, weights: Tensor, signed: bool, up: Up | None = None) -> None:
        self.source, self.target, self.weights, self.signed, self.up = source, target, weights, signed, up
        p, q = source[..., :3].mT.contiguous(), target[..., :3].mT.contiguous()
        squares = (p.square() + q.square()).sum(-2, keepdim=True)
        outer = (q[..., None, :] * p[..., None, :, :]).flatten(-3, -2)
        self._products = torch.cat([outer, p, q, torch.ones_like(squares), squares], -2)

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
        sums = shares @ (self._products[..., :16, :] * self.weights).mT
        outer, p, q, _ = (sums / sums[..., 15:].clamp(min=1e-9)).split_with_sizes([9, 3, 3, 1], -1)
        covariance = outer.unflatten(-1, (3, 3)) - q[..., None] * p[..., None, :]
        if self.up:
            covariance = covariance + _LEVELLING * self.up[1].outer(self.up[0])
        return fit_from_moments(covariance, p, q)


def propose_poses(matches: MatchSet, seeds: int) -> tuple[Tensor, Tensor]:
    """Poses ``(H, 4, 4)`` and their support ``(H,)``. Each seed is fitted with its best second-order partners."""
    count = len(matches.weights)
    # Denser among the confident matches, but reaching the last: confidence is no guide in a repetitive scene.
    share = torch.linspace(0, 1, min(seeds, count), device=matches.source.device)
    rows = (torch.arange(len(share), device=share.device) + share**3 * (count - len(share))).long()
    sets = zip(matches.source.reshape(-1, count, 6), matches.target.reshape(-1, count, 6), strict=True)
    counts = torch.stack(
        [second_order_counts(*ends, rows, count, LENGTH_TOLERANCE, NORMAL_TOLERANCE, matches.signed) for ends in sets]
    ).view(*matches.source.shape[:-2], len(rows), count)
    if matches.up:  # a pose that keeps the vertical lifts all its matches alike
        source, target = matches.source[:, :3], matches.target[:, :3]
        rises = target @ matches.up[1] - source @ matches.up[0]
        counts *= (rises[rows, None] - rises).abs() < LENGTH_TOLERANCE + _TILT * torch.cdist(source[rows], source)
    weights, partners = counts.topk(min(_PARTNERS, count), sorted=False)
    poses = matches.fit(counts.zero_().scatter_(-1, partners, weights / matches.weights[partners])).matrix
    for radius in (1.5 * INLIER_RADIUS, INLIER_RADIUS):
        poses = matches.refit(poses, radius)
    return poses, matches.inliers(poses) @ matches.weights


def pose_distances(poses: Tensor, others: Tensor, points: Tensor) -> Tensor:
    """``(H, G)``: the root mean square distance between where two poses put ``points``."""
    homogeneous = F.pad(points, (0, 1), value=1)
    spread, axes = torch.linalg.eigh(homogeneous.T @ homogeneous / len(points))
    root = axes * spread.clamp(min=0).sqrt()
    return torch.cdist((poses[:, :3] @ root).flatten(1), (others[:, :3] @ root).flatten(1))


def distinct_poses(poses: Tensor, scores: Tensor, points: Tensor, count: int, separation: float) -> Tensor:
    """The rows of the best ``count`` poses that move ``points`` at least ``separation`` apart."""
    order = scores.argsort(descending=True, stable=True)
    apart = (pose_distances(poses[order], poses[order], points) >= separation).cpu().numpy()
    kept, free = [0], apart[0].copy()
    while len(kept) < count and free.any():
        kept.append(int(free.argmax()))
        free &= apart[kept[-1]]
    return order[kept]
