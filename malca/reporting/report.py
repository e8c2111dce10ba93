"""From what the stages found, in voxels, to a `Registration` in the caller's frames and units."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from malca.geometry.normals import turn_normals
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import rotate, transform
from malca.nonrigid.problem import Deformation
from malca.ops.neighbors import NeighborIndex
from malca.result import PointMatches, Registration
from malca.rigid.refinement import Anchors, Surface
from malca.rigid.verdict import Fit, measure_fit, reach_verdict
from malca.scans.frame import Frame, pose_to_caller
from malca.scans.pair import Pairing
from malca.scans.prepared import PreparedScan
from malca.warp_field import WarpField


class Outcome(NamedTuple):
    pairing: Pairing
    pose: Tensor
    confidence: float
    rival: float
    matches: Anchors
    deformation: Deformation | None = None


def report(outcome: Outcome, voxel_size: float, dropped: tuple[int, int], size_ratio: float) -> Registration:
    pairing, pose, confidence, rival, matches, deformation = outcome
    source, target = pairing.source, pairing.target

    def for_caller(own: Tensor, other: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return source.frame.to_caller(own).numpy(force=True), target.frame.to_caller(other).numpy(force=True)

    def located(found: Anchors) -> PointMatches:
        return PointMatches(*for_caller(found.source, found.target), found.weights.numpy(force=True))

    points, normals = source.surface.points, source.surface.normals
    if deformation is None:
        moved, field = Surface(NeighborIndex(transform(pose, points)), rotate(pose, normals)), None
    else:
        moved = Surface(NeighborIndex(deformation.places), turn_normals(deformation.jacobians, normals))
        field = warp_field(points, deformation, source.frame, target.frame)
    fit = measure_fit(moved, target.surface)
    return Registration(
        pose_to_caller(pose, source.frame, target.frame).numpy(force=True),
        *reach_verdict(confidence, rival, fit, size_ratio),
        rival, fit.overlap, fit.residual * source.frame.voxel_size, voxel_size, dropped,
        located(matches), located(pairing.locate(pairing.matches)),
        for_caller(points, target.surface.points), field,
    )  # fmt: skip


def warp_field(points: Tensor, deformation: Deformation, source: Frame, target: Frame) -> WarpField:
    arrays = source.to_caller(points), target.to_caller(deformation.places), deformation.jacobians.double()
    return WarpField(*(array.numpy(force=True) for array in arrays))


def report_unlike_sizes(
    source: PreparedScan, target: PreparedScan, pose: Tensor, voxel_size: float, size_ratio: float
) -> Registration:
    """For clouds so unlike in size that the smaller would fill only a few voxels."""
    nothing = PointMatches(np.empty((0, 3)), np.empty((0, 3)), np.empty(0))
    own, other = (sample_rows(cloud.points, 5000).double().numpy().copy() for cloud in (source, target))
    return Registration(
        pose.double().numpy(), *reach_verdict(0.0, 0.0, Fit(0.0, math.nan, 0.0), size_ratio),
        0.0, 0.0, math.nan, voxel_size, (source.dropped, target.dropped), nothing, nothing, (own, other),
    )  # fmt: skip
