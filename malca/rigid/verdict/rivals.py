"""Other rigid poses that could explain a pair."""

import torch
from torch import Tensor

from malca.matching.hypotheses import distinct_poses, pose_distances
from malca.rigid.verdict.leader import Leader
from malca.rigid.verdict.sliding import WeakestMotion

_ALONG = 3  # poses along the weakest motion
_UPRIGHT = 0.9  # a cosine, which leaves room for a scale


def find_rivals(leader: Leader, known: Tensor) -> Tensor:
    """The strongest ``(H, 4, 4)`` among the ``known`` poses, the scene's symmetries, and its weakest motion."""
    config, points = leader.config, leader.telling_points
    along = _along_weakest_motion(leader)
    tried = torch.cat([along, known, leader.symmetric_poses[torch.linalg.det(leader.symmetric_poses) > 0]])
    distances = pose_distances(tried.float(), leader.fit.pose[None].float(), points)[:, 0]
    usable = distances > config.same_fit
    usable[: len(along)] = distances[: len(along)] > leader.resolution
    if leader.up:
        usable &= tried[:, :3, :3].float() @ leader.up[0] @ leader.up[1] > _UPRIGHT
    shifts, overall = leader.is_shift(tried) & usable, leader.relative_fits(tried)
    fits = leader.relative_fits(tried, leader.facing) if leader.facing else overall.clone()
    fits[: len(along)], shifts[: len(along)] = torch.inf, False  # the voxels cannot judge them
    # The best shift and the shortest good one are always tried, since a repeat's step is among them.
    if (good := shifts & (fits >= config.rival_fit)).any():
        fits[distances.masked_fill(~good, torch.inf).argmin()] += 1
    if (shifts & (overall >= (config.step_fit if leader.overlaps_widely else config.rival_fit))).any():
        fits[(overall * shifts).argmax()] += 1
    if not (usable := usable & (fits >= config.rival_fit)).any():
        return tried[:0]
    tried, fits = tried[usable], fits[usable]
    return tried[distinct_poses(tried.float(), fits, points, config.rivals, config.same_fit)]


def related_steps(leader: Leader, rival: Tensor) -> list[Tensor]:
    """A shift that fits as well may be two or three of a repeat's steps, and a repeat also goes the other way."""
    pose, shares = leader.fit.pose, (1 / 2, 1 / 3, -1) if leader.is_shift(rival) else ()
    return [torch.cat([pose[:, :3], pose[:, 3:].lerp(rival[:, 3:], share)], 1) for share in shares]


def _along_weakest_motion(leader: Leader) -> Tensor:
    if leader.facing:
        return leader.telling_motion.other_poses(_ALONG)
    if leader.overlaps_widely:
        blurred = WeakestMotion(leader.finish.scans, leader.fit, on_voxels=True)
        if blurred.slope < leader.finish.config.weak_slope:
            return blurred.other_poses(_ALONG)
    return leader.fit.pose.new_empty(0, 4, 4)
