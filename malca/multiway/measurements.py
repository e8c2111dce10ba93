"""One link, measured on the real points."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.geometry.scale import sample_rows
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.multiway.stations import Model, Station, voxel_size_of
from malca.rigid.finish import Finish, Fit
from malca.rigid.finish.sampling import sample_overlap
from malca.scans.distances import mutual_overlap
from malca.scans.encoded import EncodedScan
from malca.scans.prepared import PreparedScan
from malca.scans.sensors import find_sensors

_ANCHORS = 32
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


def measure_links(
    model: Model, stations: dict[int, Station], starts: list[tuple[tuple[int, int], np.ndarray]], settled: bool
) -> list[Measurement]:
    """Several at once, since they share their scans' trees and patches. A ``settled`` start keeps its own contacts."""
    scans, found = {number: replace(station.scan) for number, station in stations.items()}, []
    for ends, pose in starts:
        own, other = scans[ends[0]], scans[ends[1]]
        finish, start = _finish_from(model, (own, other), voxel_size_of(stations[ends[0]].site_size, own, other), pose)
        if settled:
            samples = sample_overlap(finish.scans, start, finish.config.first_sample, finish.config.reach)
            found.append(_measurement(ends, finish, finish.complete(finish.converge(samples, start, 1))))
        else:
            found.append(_measurement(ends, finish, finish(start)))
    return found


def _finish_from(
    model: Model, pair: tuple[PreparedScan, PreparedScan], voxel_size: float, pose: np.ndarray
) -> tuple[Finish, Tensor]:
    attempt = model.pipeline.config.pose_search.attempts[0]
    own, other = (model.encoder.encode(scan, attempt.scale * voxel_size, attempt.viewpoints) for scan in pair)
    start = torch.tensor(pose)
    start[:3, 3] /= own.frame.voxel_size
    return anchored_finish(model, pair, (own, other), start), start


def anchored_finish(
    model: Model, pair: tuple[PreparedScan, PreparedScan], encoded: tuple[EncodedScan, EncodedScan], pose: Tensor
) -> Finish:
    """What the surfaces leave free stays as ``pose`` ``(4, 4)``, between the working frames, has it."""
    scans = pair[0].dense(encoded[0]), pair[1].dense(encoded[1])
    points = sample_rows(scans[0].coarse.points, _ANCHORS)
    anchors = Correspondences(points, transform(pose.cpu().float(), points), torch.ones(len(points)))
    return Finish(scans, model.pipeline.config.finish, anchors, find_sensors=partial(find_sensors, encoded))


def _measurement(ends: tuple[int, int], finish: Finish, fit: Fit) -> Measurement:
    scans, voxel = finish.scans, finish.scans[0].frame.voxel_size
    overlap = mutual_overlap(scans, fit.pose)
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
