"""One link, measured on the real points."""

from typing import NamedTuple

import numpy as np
import torch

from malca.geometry.scale import sample_rows
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.multiway.stations import Model, Station, pair_of
from malca.rigid.finish import Finish, Fit
from malca.rigid.pipeline import _cameras
from malca.rigid.sampling import sample_overlap
from malca.scans.distances import measure_overlap
from malca.scans.matched import MatchedPair

_ANCHORS, _PROBES = 32, 400
_LEAST_OVERLAP = 0.03
_ARM = 20.0  # voxels, a scan's usual radius


class Measurement(NamedTuple):
    ends: tuple[int, int]
    pose: np.ndarray
    information: np.ndarray  # these three as in `Edges`
    tolerance: float
    overlap: float
    residual: float

    @property
    def holds(self) -> bool:
        return self.overlap > _LEAST_OVERLAP


def measure_link(
    model: Model, source: Station, target: Station, ends: tuple[int, int], pose: np.ndarray
) -> Measurement:
    finish, start = _finish_from(model, source, target, pose)
    return _measurement(ends, finish, finish(start))


def remeasure_link(
    model: Model, source: Station, target: Station, ends: tuple[int, int], pose: np.ndarray
) -> Measurement:
    """With the contacts that ``pose`` itself gives."""
    finish, start = _finish_from(model, source, target, pose)
    samples = sample_overlap(finish.scans, start, finish.config.first_sample, finish.config.reach)
    return _measurement(ends, finish, finish.complete(finish.converge(samples, start, 1)))


def _finish_from(model: Model, source: Station, target: Station, pose: np.ndarray) -> tuple[Finish, torch.Tensor]:
    """What the surfaces leave free stays as ``pose`` has it."""
    pair, look = pair_of(model, source, target), model.pipeline.config.pose_search.attempts[0]
    encoded = [model.encoder.encode(scan, look.scale * pair.voxel_size, look.viewpoints) for scan in pair.scans]
    scans = pair.source.dense(encoded[0]), pair.target.dense(encoded[1])
    start = torch.tensor(pose)
    start[:3, 3] /= scans[0].frame.voxel_size
    points = sample_rows(scans[0].coarse.points, _ANCHORS)
    anchors = Correspondences(points, transform(start.float(), points), torch.ones(len(points)))
    unmatched = MatchedPair(model.encoder.network, encoded[0], encoded[1], [], [])
    return Finish(scans, model.pipeline.config.finish, anchors, find_cameras=lambda: _cameras(unmatched)), start


def _measurement(ends: tuple[int, int], finish: Finish, fit: Fit) -> Measurement:
    scans, voxel = finish.scans, finish.scans[0].frame.voxel_size
    ways = zip(scans, scans[::-1], (fit.pose, torch.linalg.inv(fit.pose)), strict=True)
    overlap = max(
        measure_overlap(other, transform(move.float(), sample_rows(own.points, _PROBES))) for own, other, move in ways
    )
    # Whatever its surfaces leave free, a link is good to about a voxel.
    information, tolerance = np.diag([_ARM**2] * 3 + [1.0] * 3), 1.0
    if adjustment := fit.adjustment:
        information = information + adjustment.information.numpy()
        # Where the surfaces are moved apart by their own noise.
        tolerance = max(1.0, len(adjustment.residuals) / adjustment.design_effect) ** 0.5
    pose, units = fit.pose.numpy().copy(), np.repeat([1, voxel], 3)
    pose[:3, 3] *= voxel
    share = overlap.share if adjustment else 0.0
    return Measurement(ends, pose, information / np.outer(units, units), tolerance, share, overlap.residual * voxel)
