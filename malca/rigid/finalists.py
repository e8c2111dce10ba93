"""The few hypotheses that are worth verifying, polished on the surface."""

import math

import torch
from torch import Tensor

from malca._tensors import gather
from malca.config.search import Attempt, SearchConfig
from malca.geometry.scale import sample_rows
from malca.matching.correspondences import Correspondences
from malca.matching.hypotheses import MatchSet, Up, distinct_poses, propose_poses
from malca.rigid.refinement import refine_poses
from malca.scans.matched import MatchedPair

_ALWAYS_TRIED = 3  # the matches may favour one pose of a symmetric shape by far
_ALIGNMENT = 1.3  # a pose that lines up the main planes needs fewer matches to be tried
_POINTS, _INLIERS, _INLIER_SHARE = 700, 48, 0.02


def propose_finalists(
    pair: MatchedPair, attempt: Attempt, given: Tensor, config: SearchConfig, up: Up | None = None
) -> Tensor:
    """Distinct, polished poses ``(H, 4, 4)``, from the matches and from the ``given`` ones ``(G, 4, 4)``."""
    matches = pair.best_matches(attempt.matches)
    poses, support = propose_poses(matches.upright(up) if up else matches, attempt.hypotheses)
    parallel, square = pair.source.planes.alignment(poses, pair.target.planes)
    support = support * (_ALIGNMENT * (parallel + square)).exp()
    best = distinct_poses(poses, support, pair.source.level.points, attempt.finalists, 1.5 * config.same_pose)
    best = best[: max(_ALWAYS_TRIED, int((support[best] >= attempt.least_support * support[best[0]]).sum()))]
    polished = polish(pair, torch.cat([poses[best], given]), config)
    if up is None:
        return polished
    # The polish is free to tilt, since a measured vertical is a little off. A pose that it tilts far was wrong.
    kept = is_upright(polished, up, config)
    return polished[kept] if kept.any() else poses[best]


def is_upright(poses: Tensor, up: Up, config: SearchConfig) -> Tensor:
    return poses[..., :3, :3] @ up[0].to(poses) @ up[1].to(poses) > math.cos(math.radians(config.most_tilt))


def polish(pair: MatchedPair, poses: Tensor, config: SearchConfig) -> Tensor:
    level, inliers = pair.source.level, _closest_matches(pair.match_set, poses)
    points, normals = sample_rows(torch.cat([level.points, level.normals], 1), _POINTS).split(3, 1)
    surface, radii = pair.target.surface, config.polish_radii
    return refine_poses(poses, points, normals, surface, inliers, _INLIER_SHARE, radii, pair.planes)


def _closest_matches(matches: MatchSet, poses: Tensor) -> Correspondences:
    closeness, rows = matches.inliers(poses, 3.0).topk(min(_INLIERS, len(matches.source)), sorted=False)
    source, target = (gather(end[:, :3], rows) for end in (matches.source, matches.target))
    return Correspondences(source, target, (closeness > 0).float())
