"""Rival explanations that are no rigid motion: a mirror image, or another scale."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from malca.geometry.motions import moments, plane_jacobian, solve_steps
from malca.matching.distortions import distorted_poses, gains_by_scaling, stretched_poses
from malca.matching.hypotheses import MatchSet, distinct_poses
from malca.reporting.verdict import Doubt
from malca.rigid.verdict.agreement import SUSPECT_CONFLICTS, Agreement, Tally, compare
from malca.rigid.verdict.leader import Leader
from malca.rigid.verdict.standing import by_conflicts, facing_leaning

MIRROR = (-1.0, 1.0, 1.0)
_MIRRORS, _APART = 2, 4.0  # poses tried, since a room that is nearly symmetric offers a wrong one too; voxels
_RUNG = 1.07
_FACTORS = [_RUNG**k for k in (-5, -4, -3, -2, -1, 1, 2, 3, 4, 5)]
_MORE_SUPPORT, _GAIN = 1.3, 1.17  # ratios: of the matches' support, and of the real points'
_MANY_MATCHES, _FAR_MORE_SUPPORT = 0.22, 1.4  # a share of them; times the best rigid pose's
_GAIN_IF_AS_CLEAN = 1.3  # of a mirror image that has no more conflicts, and the most matches
_FAR = 2.5  # the gain at which cleanness no longer counts
_SUSPECT_NOISE = 1.8
_FARTHEST = 0.4  # the log of a scale; a fit that ends beyond it has collapsed
_BENT = 0.035  # the log of the largest scale that a bent scan feigns


def find_distortion(leader: Leader, matches: MatchSet, doubtful: bool) -> Doubt | None:
    """The mirror image or the scale under which the source fits clearly better, if there is one."""
    plain = cache(lambda: max(_support(matches, leader), distorted_poses(matches, [(1, 1, 1)])[1][0]))
    mirror_gain = _mirror_gain(leader, matches, plain)
    gain, factor = (0.0, 1.0) if leader.finish.scaled else _scale_gain(leader, matches, plain, doubtful)
    if not (gain or mirror_gain):
        return None
    return Doubt(scale=factor) if gain > mirror_gain else Doubt(mirrored=True)


def _mirror_gain(leader: Leader, matches: MatchSet, plain_support: Callable[[], Tensor]) -> float:
    """0 unless it is clear. The mirror image of a symmetric shape fits only as well."""
    config, points = leader.config, leader.finish.scans[0].coarse.points
    (proposed,), (supports,) = stretched_poses(matches, [MIRROR])
    rows = distinct_poses(proposed, supports, points, _MIRRORS, _APART)
    mirrored, support, own_support = proposed[rows].double(), supports[rows[0]], _support(matches, leader)
    conflicts = leader.agreement.tally().conflict_rate
    leads = bool(support > own_support and support > plain_support())
    favoured = leads and bool(support > _MORE_SUPPORT * plain_support())
    poses = list(mirrored[: max(int((supports[rows] > own_support).sum()), conflicts > SUSPECT_CONFLICTS)])
    if leader.overlaps_widely and conflicts > config.conflict_margin:
        images = torch.cat([mirrored[:1], leader.symmetric_poses[torch.linalg.det(leader.symmetric_poses) < 0]])
        fits = leader.relative_fits(images)
        rows = distinct_poses(images.float(), fits, points, 2, config.same_fit)
        poses += [images[row] for row in rows if fits[row] >= 0.9 and (row or not poses)]
    needed = _GAIN if conflicts > SUSPECT_CONFLICTS else _GAIN**3  # a small overlap's corner also fits mirrored
    for pose in poses:
        rival = leader.test(leader.settle(pose, 10))
        own, other = compare(leader.agreement, rival)
        gain, standing = _score(other) / _score(own), by_conflicts(own, other, config)
        clear = _is_credible(rival, leader) and ((favoured and gain > needed) or (standing > 0 and gain > 1))
        clear |= leads and standing >= 0 and gain > _GAIN_IF_AS_CLEAN and rival.share > config.least_overlap_for_rivals
        clear = clear or (other.agreeing > own.agreeing and _is_decisive(support, matches, plain_support))
        if clear and facing_leaning(rival.pose, leader) >= 0:
            return gain
    return 0.0


def _scale_gain(
    leader: Leader, matches: MatchSet, plain_support: Callable[[], Tensor], doubtful: bool
) -> tuple[float, float]:
    """0 unless it is clear; and the factor by which the source must be multiplied."""
    step, suspect = abs(_scale_step(leader)), leader.agreement.tally().conflict_rate > SUSPECT_CONFLICTS
    # Without conflicts or excess noise, only a large error could gain enough.
    clean = not suspect and leader.agreement.noise_factor < _SUSPECT_NOISE
    starts = [(leader.fit.pose, False)] if step > (_BENT if clean else leader.config.least_scale_error) / 2 else []
    if doubtful or suspect or gains_by_scaling(matches, leader.fit.pose.float(), _RUNG):
        poses, supports = distorted_poses(matches, [(factor,) * 3 for factor in _FACTORS])
        if supports.max() > plain_support():
            starts.insert(0, (poses[supports.argmax()].double(), _is_decisive(supports.max(), matches, plain_support)))
    for start, decisive in starts:
        rival = leader.test(pose := leader.settle(start, 10, scaled=True))
        factor, (own, other) = float(pose[:3, 0].norm()), compare(leader.agreement, rival)
        error, gain = abs(math.log(factor)), _score(other) / _score(own)
        # A source that shrinks onto the target gains too, but not in cleanness.
        needed = _GAIN if error > _BENT and by_conflicts(own, other, leader.config) >= 0 else _GAIN**3
        clear = gain > needed and _is_credible(rival, leader)
        clear |= decisive and other.agreeing > own.agreeing and error > _BENT
        if clear and leader.config.least_scale_error < error < _FARTHEST:
            return gain, factor
    return 0.0, 1.0


def _is_decisive(support: Tensor, matches: MatchSet, plain_support: Callable[[], Tensor]) -> bool:
    """Few of a lidar's points agree under any pose, so there the matches must speak."""
    return bool(support > _MANY_MATCHES * matches.weights.sum() and support > _FAR_MORE_SUPPORT * plain_support())


def _is_credible(rival: Agreement, leader: Leader) -> bool:
    """Some wrong pose always overlaps more than a small, clean overlap does; it must then be cleaner too."""
    own, other = compare(leader.agreement, rival)
    outweighs = own.conflict_rate > min(SUSPECT_CONFLICTS, other.conflict_rate) or _score(other) > _FAR * _score(own)
    return outweighs and rival.share > leader.config.least_overlap_for_rivals


def _scale_step(leader: Leader) -> float:
    """The log of the scale that one more unknown would give the leader's equations."""
    if (adjustment := leader.fit.adjustment) is None:
        return 0.0
    rows = np.column_stack([plane_jacobian(*adjustment.equations[:2], scaled=True), adjustment.residuals])
    system = moments(rows, 1 / (np.square(adjustment.noise) + np.square(adjustment.residuals)))
    return float(solve_steps(system[:7, :7] + 1e-6 * np.eye(7), system[:7, 7])[6])


def _support(matches: MatchSet, leader: Leader) -> Tensor:
    return matches.inliers(leader.fit.pose[None].float()) @ matches.weights


def _score(tally: Tally) -> float:
    """With a start that keeps small counts from making large ratios."""
    return max(0, tally.agreeing - tally.conflicting / 2) + 80
