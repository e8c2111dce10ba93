"""Rival explanations that are no rigid motion: a mirror image, or another scale."""

import math

import torch
from torch import Tensor

from malca.geometry.motions import plane_jacobian
from malca.matching.distortions import distorted_poses
from malca.matching.hypotheses import MatchSet, distinct_poses
from malca.rigid.verdict.agreement import Tally, compare
from malca.rigid.verdict.rivals import Leader

MIRROR = (-1.0, 1.0, 1.0)
_FACTORS = [1.07**k for k in (-5, -4, -3, -2, -1, 1, 2, 3, 4, 5)]
_MORE_SUPPORT, _GAIN = 1.3, 1.17  # ratios: of the matches' support, and of the real points'
_SUSPECT_CONFLICTS, _SUSPECT_NOISE = 0.15, 1.8
_BENT = 0.035  # the log of the largest scale that a bent scan feigns


def is_mirrored(leader: Leader, matches: MatchSet) -> bool:
    """Whether the source's mirror image fits clearly better. That of a symmetric shape fits only as well."""
    mirrored, support = distorted_poses(matches, [MIRROR])
    own_support = _support(matches, leader)
    if support > _MORE_SUPPORT * own_support and support > _MORE_SUPPORT * distorted_poses(matches, [(1, 1, 1)])[1]:
        rival = leader.test(leader.settle(mirrored[0].double(), 3))
        own, other = compare(leader.agreement, rival)
        if rival.share > leader.config.least_overlap_for_rivals and _score(other) > _GAIN * _score(own):
            return True
    if not leader.overlaps_widely or leader.agreement.tally().conflict_rate < leader.config.conflict_margin:
        return False
    poses = torch.cat([mirrored, leader.symmetric_poses[torch.linalg.det(leader.symmetric_poses) < 0]])
    fits, points = leader.relative_fits(poses), leader.finish.scans[0].coarse.points
    for row in distinct_poses(poses.float(), fits, points, 2, leader.config.same_fit):
        if fits[row] >= 0.9:
            own, other = compare(leader.agreement, leader.test(leader.settle(poses[row], 2)))
            if leader.by_conflicts(own, other) > 0 and other.agreeing > own.agreeing:
                return True
    return False


def scale_error(leader: Leader, matches: MatchSet, doubtful: bool) -> float | None:
    """The factor by which the source must be multiplied, if it then fits clearly better."""
    step, tally = abs(_scale_step(leader)), leader.agreement.tally()
    # Without conflicts or excess noise, only a large error could gain enough.
    clean = tally.conflict_rate < _SUSPECT_CONFLICTS and leader.agreement.noise_factor < _SUSPECT_NOISE
    starts = [leader.fit.pose] if step > (_BENT / 2 if clean else leader.config.least_scale_error / 2) else []
    if doubtful or tally.conflict_rate > _SUSPECT_CONFLICTS:
        poses, supports = distorted_poses(matches, [(factor,) * 3 for factor in _FACTORS])
        if supports.max() > max(_support(matches, leader), distorted_poses(matches, [(1, 1, 1)])[1]):
            starts.insert(0, poses[supports.argmax()].double())
    for start in starts:
        rival = leader.test(pose := leader.settle(start, 10, scaled=True))
        factor, (own, other) = float(pose[:3, 0].norm()), compare(leader.agreement, rival)
        error, gain = abs(math.log(factor)), _score(other) / _score(own)
        clear = gain > _GAIN if error > _BENT else gain > _GAIN**3 and error > leader.config.least_scale_error
        if clear and leader.by_conflicts(own, other) >= 0 and rival.share > leader.config.least_overlap_for_rivals:
            return factor
    return None


def _scale_step(leader: Leader) -> float:
    """The log of the scale that one more unknown would give the leader's equations."""
    if (adjustment := leader.fit.adjustment) is None:
        return 0.0
    jacobian = plane_jacobian(*adjustment.equations[:2], scaled=True).double()
    weighted = jacobian.T / (adjustment.noise.square() + adjustment.residuals.square())
    return float(
        torch.linalg.solve_ex(weighted @ jacobian + 1e-6 * torch.eye(7), weighted @ adjustment.residuals).result[6]
    )


def _support(matches: MatchSet, leader: Leader) -> Tensor:
    return matches.inliers(leader.fit.pose[None].float()) @ matches.weights


def _score(tally: Tally) -> float:
    """With a start that keeps small counts from making large ratios."""
    return max(0, tally.agreeing - tally.conflicting / 2) + 80
