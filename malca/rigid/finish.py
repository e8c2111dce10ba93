"""From a chosen pose to the final one: refinement on the finest level."""

import torch
from torch import Tensor

from malca.config import FinishConfig
from malca.geometry.normals import fit_normals
from malca.geometry.scale import sample_rows
from malca.geometry.surface import Surface
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.ops.neighbors import NeighborIndex
from malca.ops.threads import side_by_side
from malca.rigid.refinement import refine_poses
from malca.scans.encoded import EncodedScan
from malca.scans.matched import MatchedPair

_FINE_RADII, _FINE_NEIGHBORS = (0.6, 0.6, 0.6), 10
_EXACT = 0.115  # the mean distance between the surfaces
_POINTS = 6000
_MATCH_SHARE = 0.005
_CAMERA_FOCUS = 0.75  # the length of the mean ray: 1 for a narrow view, 0.5 for a half sphere


def refine(matched: MatchedPair, pose: Tensor, matches: Correspondences, config: FinishConfig) -> Tensor:
    """On the pyramid's finest level and then, if the scans are exact enough to gain by it, at half a voxel."""
    source, target = matched.source, matched.target
    rows = sample_rows(torch.arange(len(source.surface.normals), device=pose.device), _POINTS)
    source_noise = _depth_noise(source)
    target_noise = None if source_noise is None else _depth_noise(target)
    variances = None if source_noise is None or target_noise is None else (source_noise[rows], target_noise)
    correspondences = Correspondences(*(part[None] for part in matches))
    points, normals = source.surface.points[rows], source.surface.normals[rows]
    poses, roughness = refine_poses(
        pose[None], points, normals, target.surface, correspondences, _MATCH_SHARE, config.radii, variances
    )
    if roughness > _EXACT:
        return poses[0]
    own, other = side_by_side(NeighborIndex, source.points, target.points)
    points = sample_rows(source.points, _POINTS)
    partners = other.query(transform(poses[0], points), 1, 1.0)[1][:, 0]
    if not (touching := partners >= 0).any():
        return poses[0]
    fine = side_by_side(_fine_surface, (own, points[touching]), (other, other.points[partners[touching].unique()]))
    return refine_poses(poses, fine[0].points, fine[0].normals, fine[1], correspondences, _MATCH_SHARE, _FINE_RADII)[0][
        0
    ]


def _fine_surface(cloud_and_sample: tuple[NeighborIndex, Tensor]) -> Surface:
    cloud, points = cloud_and_sample
    rows = cloud.query(points, min(_FINE_NEIGHBORS, len(cloud.points)))[1]
    return Surface(NeighborIndex(points), fit_normals(cloud.points, rows))


def _depth_noise(scan: EncodedScan) -> Tensor | None:
    """A camera triangulates, so its variance grows with the fourth power of range. A lidar's does not."""
    # Searched for, so that the pose does not depend on where the frame's origin lies.
    if (viewpoint := scan.sensor_place) is None:
        return None
    rays = scan.surface.points - viewpoint
    ranges = rays.norm(dim=-1).clamp(min=1)
    return ranges**4 if (rays / ranges[:, None]).mean(0).norm() > _CAMERA_FOCUS else None
