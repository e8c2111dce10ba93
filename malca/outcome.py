"""From what the stages found, in voxels, to a `Registration` in the caller's frames and units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.scale import sample_rows
from malca.geometry.surface import Fit, Surface, measure_fit
from malca.geometry.transforms import rotate, transform
from malca.matching.correspondences import Correspondences
from malca.ops.neighbors import NeighborIndex
from malca.reporting.verdict import Verdict, reach_verdict
from malca.result import PointMatches, Registration
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.warp_field import WarpField


class Outcome(NamedTuple):
    matched: MatchedPair
    pose: Tensor  # (4, 4)
    confidence: float
    rival: float
    matches: Correspondences
    warped: Surface | None = None  # the source's surface, if more than the pose moves it
    field: WarpField | None = None
    verdict: Verdict | None = None  # if the pipeline has reached its own
    reliability: Callable[[np.ndarray], np.ndarray] | None = None


def report(pair: ScanPair, outcome: Outcome, config: VerdictConfig) -> Registration:
    matched, pose, confidence, rival, matches, warped, field, verdict, reliability = outcome
    source, target = matched.scans

    def for_caller(own: Tensor, other: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return source.frame.to_caller(own).numpy(force=True), target.frame.to_caller(other).numpy(force=True)

    def located(found: Correspondences) -> PointMatches:
        return PointMatches(*for_caller(found.source, found.target), found.weights.numpy(force=True))

    points, normals = source.surface.points, source.surface.normals
    fit = measure_fit(warped or Surface(NeighborIndex(transform(pose, points)), rotate(pose, normals)), target.surface)
    return Registration(
        matched.to_caller(pose).numpy(force=True),
        *(verdict or reach_verdict(confidence, rival, fit, pair.size_ratio, config)),
        rival, fit.overlap, fit.residual * matched.voxel_size, pair.voxel_size,
        (pair.source.dropped, pair.target.dropped), located(matches), located(matched.locate(matched.matches)),
        for_caller(points, target.surface.points), field, pair.target.cloud.frame, reliability,
    )  # fmt: skip


def report_unlike_sizes(pair: ScanPair, initial: Tensor | None, config: VerdictConfig) -> Registration:
    """For clouds so unlike in size that the smaller would fill only a few voxels."""
    nothing = PointMatches(np.empty((0, 3)), np.empty((0, 3)), np.empty(0))
    own, other = (sample_rows(scan.points, 5000).double().numpy().copy() for scan in pair.scans)
    return Registration(
        (torch.eye(4) if initial is None else initial).double().numpy(),
        *reach_verdict(0.0, 0.0, Fit(0.0, math.nan, 0.0), pair.size_ratio, config),
        0.0, 0.0, math.nan, pair.voxel_size, (pair.source.dropped, pair.target.dropped), nothing, nothing, (own, other),
        None, pair.target.cloud.frame,
    )  # fmt: skip
