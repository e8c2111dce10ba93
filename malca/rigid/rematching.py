"""Matching again under a pose, down to the finest level. The pose only says where the features are to choose."""

import math

from torch import Tensor

from malca._tensors import gather
from malca.geometry.procrustes import weighted_svd
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.matching.descent import Descent
from malca.matching.rematcher import LocalRematcher
from malca.rigid.refinement import refine_poses
from malca.scans.matched import MatchedPair

_CANDIDATES, _WINDOW = 8, 2.0  # the target's nearest, and how far they may lie, in cells of the matching level
_ALIKE = 1.5  # the log of an affinity over the point's mean one, at which a match is as likely right as wrong
_LEAST_SCORE, _LEAST_VOTES = 0.35, 3.0
_PULLS, _PULL = 3, 0.05  # rounds, and the weight of the matches beside the surface
_AGREEMENT = 0.85  # of the tolerance


def rematch_inliers(pair: MatchedPair, rematcher: LocalRematcher, pose: Tensor, voxel_size: float) -> Correspondences:
    """Dense matches, the most confident first. The rematcher's tolerance is in units of ``voxel_size``."""
    if rematcher.neighbors:
        tolerance = rematcher.tolerance * voxel_size / pair.voxel_size
        descent = Descent(rematcher.neighbors[0], pair.cell, min(tolerance, 1.0), _LEAST_SCORE, _LEAST_VOTES)
        coarse, points = match_nearby(pair, pose), pair.source.surface.points
        dense = descent(
            coarse, transform(pose, coarse.source), points, transform(pose, points), pair.target.surface.tree
        )
        if len((dense := _screen(dense, _AGREEMENT * tolerance)).weights):
            return dense
    agree = pair.match_set.inliers(pose[None])[0] > 0
    return Correspondences(*(part[agree] for part in pair.locate(pair.matches)))


def pull_in(pair: MatchedPair, pose: Tensor) -> Tensor:
    """A near miss lies on the surface, but has slid along it. Matching again near it draws it back."""
    level, surface = pair.source.level, pair.target.surface
    for _ in range(_PULLS):
        source, target, confidence = match_nearby(pair, pose)
        matches = Correspondences(source[None], target[None], confidence[None].square())
        pose = refine_poses(pose[None], level.points, level.normals, surface, matches, _PULL, (2, 2), pair.planes)[0]
    return pose


def match_nearby(pair: MatchedPair, pose: Tensor) -> Correspondences:
    """For the source's matching level, the place near the pose's that the features favour, with their confidence.

    The place is a mean of the candidates, so it is finer than the level's spacing.
    """
    source, target = pair.source.level.points, pair.target.level.points
    distances, near = pair.target.level_index.query(transform(pose, source), _CANDIDATES, _WINDOW * pair.cell)
    rows = (distances[:, 0] < pair.cell).nonzero()[:, 0]
    near, missing = near[rows].clamp(min=0), near[rows] < 0
    likeness = pair.likeness(rows, near).masked_fill(missing, -math.inf)
    places = (likeness.softmax(1)[:, None] @ gather(target, near))[:, 0]
    return Correspondences(source[rows], places, (likeness.amax(1) - _ALIKE).sigmoid())


def _screen(matches: Correspondences, tolerance: float) -> Correspondences:
    """Those that agree with the rigid fit to them all."""
    kept = (weighted_svd(*matches).apply(matches.source) - matches.target).norm(dim=1) < tolerance
    return Correspondences(*(part[kept] for part in matches))
