"""From a chosen pose to the final one: rematching, and refinement on the finest level."""

import torch
from torch import Tensor

from malca.geometry.scale import sample_rows
from malca.matches import Matches
from malca.matching.rematcher import LocalRematcher
from malca.rigid.pairing import Pairing
from malca.rigid.refinement import Anchors, refine_poses
from malca.rigid.scan import Scan
from malca.rigid.viewpoint import ViewpointFinder

_RADII = (2.5, 2.0, 2.0, 2.0, 2.0, 2.0)
_POINTS = 6000
_ANCHOR_SHARE = 0.005
_CAMERA_FOCUS = 0.75  # the length of the mean ray: 1 for a narrow view, 0.5 for a half sphere


def rematch(pairing: Pairing, rematcher: LocalRematcher, pose: Tensor | None) -> Anchors:
    """Grow the matches that agree with ``pose``, or all of them."""
    matches = pairing.matches
    if pose is not None:
        agree = pairing.match_set.inliers(pose[None])[0] > 0
        matches = Matches(matches.indices[:, agree], matches.scores[:, agree])
    return pairing.locate(pairing.rematch(rematcher, matches))


def refine(pairing: Pairing, pose: Tensor, matches: Anchors, finder: ViewpointFinder) -> Tensor:
    surface = pairing.source.surface
    rows = sample_rows(torch.arange(len(surface.normals), device=pose.device), _POINTS)
    source_noise = _depth_noise(pairing.source, finder)
    target_noise = None if source_noise is None else _depth_noise(pairing.target, finder)
    variances = None if source_noise is None or target_noise is None else (source_noise[rows], target_noise)
    anchors = Anchors(*(part[None] for part in matches))
    source = surface.points[rows], surface.normals[rows]
    return refine_poses(pose[None], *source, pairing.target.surface, anchors, _ANCHOR_SHARE, _RADII, variances)[0]


def _depth_noise(scan: Scan, finder: ViewpointFinder) -> Tensor | None:
    """A camera triangulates, so its variance grows with the fourth power of range. A lidar's does not."""
    viewpoint = scan.viewpoint
    if viewpoint is None:  # searched for, so that the pose does not depend on where the frame's origin lies
        viewpoint = finder.infer(scan.encoding.pyramid)[0]
    if viewpoint is None:
        return None
    rays = scan.surface.points - viewpoint
    ranges = rays.norm(dim=-1).clamp(min=1)
    return ranges**4 if (rays / ranges[:, None]).mean(0).norm() > _CAMERA_FOCUS else None
