"""Hypotheses that are no rigid motion: with a mirror image, or another scale."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.transforms import transform
from malca.matching.hypotheses import INLIER_RADIUS, MatchSet, propose_poses

_HYPOTHESES = 64


def distorted_poses(matches: MatchSet, stretches: Sequence[tuple[float, ...]]) -> tuple[Tensor, Tensor]:
    """For each stretch of the source's axes, the best pose ``(S, 4, 4)`` that includes it, and its support ``(S,)``.

    Features change little under either, so the plain matches serve.
    """
    poses, supports = stretched_poses(matches, stretches)
    best = supports.max(1)
    return poses[torch.arange(len(poses), device=poses.device), best.indices], best.values


def stretched_poses(matches: MatchSet, stretches: Sequence[tuple[float, ...]]) -> tuple[Tensor, Tensor]:
    """All the poses ``(S, H, 4, 4)`` proposed under each stretch, which they include, and their support ``(S, H)``."""
    factors = matches.source.new_tensor(stretches)[:, None]
    sources = matches.source * torch.cat([factors, factors.sign()], 2)
    found = [
        propose_poses(MatchSet(each, matches.target, matches.weights, matches.signed), _HYPOTHESES) for each in sources
    ]
    poses, support = map(torch.stack, zip(*found, strict=True))
    return poses * F.pad(factors, (0, 1), value=1)[:, None], support


def gains_by_scaling(matches: MatchSet, pose: Tensor, factor: float) -> bool:
    """Whether ``pose`` has more support once it grows or shrinks by ``factor`` about its inliers."""
    shares, moved = matches.inliers(pose[None])[0] * matches.weights, transform(pose, matches.source[:, :3])
    middle = shares @ moved / shares.sum().clamp(min=1e-9)
    scaled = middle + moved.new_tensor([factor, 1 / factor])[:, None, None] * (moved - middle)
    closeness = 1 - (scaled - matches.target[:, :3]).square().sum(-1) / INLIER_RADIUS**2
    return bool((closeness.clamp(min=0) @ matches.weights).max() > shares.sum())


def fitted_scale(matches: MatchSet, pose: Tensor) -> float:
    """The scale in ``pose``, corrected by the spread of its inliers' two ends."""
    moved, target = transform(pose, matches.source[:, :3]), matches.target[:, :3]
    inliers = (moved - target).norm(dim=1) < INLIER_RADIUS
    own, other = (float(ends[inliers].var(0).sum()) if inliers.sum() > 5 else 1.0 for ends in (moved, target))
    return float(pose[:3, 0].norm()) * (min(max(other / max(own, 1e-6), 0.9), 1.1)) ** 0.5
