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
    poses, supports = [], []
    for stretch in matches.source.new_tensor(stretches):
        source = matches.source * torch.cat([stretch, stretch.sign()])
        found, support = propose_poses(MatchSet(source, matches.target, matches.weights, matches.signed), _HYPOTHESES)
        poses.append(found[support.argmax()] * F.pad(stretch, (0, 1), value=1))
        supports.append(support.max())
    return torch.stack(poses), torch.stack(supports)


def fitted_scale(matches: MatchSet, pose: Tensor) -> float:
    """The scale in ``pose``, corrected by the spread of its inliers' two ends."""
    moved, target = transform(pose, matches.source[:, :3]), matches.target[:, :3]
    inliers = (moved - target).norm(dim=1) < INLIER_RADIUS
    own, other = (float(ends[inliers].var(0).sum()) if inliers.sum() > 5 else 1.0 for ends in (moved, target))
    return float(pose[:3, 0].norm()) * (min(max(other / max(own, 1e-6), 0.9), 1.1)) ** 0.5
