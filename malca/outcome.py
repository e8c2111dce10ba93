"""From what the stages found, in voxels, to a `Registration` in the caller's frames and units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.scale import sample_rows
from malca.geometry.surface import Surface, measure_fit
from malca.geometry.transforms import cross_matrix, transform
from malca.matching.correspondences import Correspondences
from malca.reporting.verdict import Doubt, Verdict, reach_verdict
from malca.result import Candidate, PointMatches, Registration
from malca.scans.dense import DenseCloud
from malca.scans.distances import PROBES, Overlap, measure_overlap, mutual_overlap
from malca.scans.frame import Frame, pose_to_caller
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.scans.prepared import PreparedScan
from malca.warp_field import WarpField

_SAMPLES = 20_000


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
    information: Tensor | None = None  # (6, 6), of a step of the pose
    rivals: tuple[tuple[Tensor, float], ...] = ()  # the other poses, each with its chance
    doubt: Doubt = Doubt()


def report(pair: ScanPair, outcome: Outcome, config: VerdictConfig) -> Registration:
    matched, pose, field = outcome.matched, outcome.pose.cpu(), outcome.field
    scans, samples = pair.dense(matched), _samples(pair)
    frames = scans[0].frame, scans[1].frame
    matrix = pose_to_caller(pose, *frames).numpy()
    overlap = _measure_overlap(outcome, scans, samples[0])
    verdict = outcome.verdict or reach_verdict(
        outcome.confidence, outcome.doubt, overlap.share, pair.size_ratio, config
    )
    rivals = (Candidate(pose_to_caller(other, *frames).numpy(), chance) for other, chance in outcome.rivals)
    own, other = (scan.frame.to_caller(scan.coarse.points).numpy() for scan in scans)
    return Registration(
        matrix,
        *verdict,
        rival_confidence=outcome.rival,
        overlap=overlap.share,
        residual=overlap.residual * matched.voxel_size,
        voxel_size=pair.voxel_size,
        dropped=(pair.source.dropped, pair.target.dropped),
        matches=_on_real_points(outcome.matches, pair, scans),
        initial_matches=_on_real_points(matched.locate(matched.matches), pair, scans),
        previews=(own, other),
        warp_field=field,
        samples=samples,
        information=_information_to_caller(outcome.information, matrix, scans[1].frame),
        candidates=(Candidate(matrix, verdict.confidence), *rivals),
        target_frame=pair.target.cloud.frame,
        _surface=scans[1],
        _up=pair.up and pair.up[1].double().numpy(),
        _reliability=outcome.reliability,
    )


def report_unlike_sizes(pair: ScanPair, initial: Tensor | WarpField | None, config: VerdictConfig) -> Registration:
    """For clouds so unlike in size that the smaller would fill only a few voxels."""
    nothing, samples = PointMatches(np.empty((0, 3)), np.empty((0, 3)), np.empty(0)), _samples(pair)
    matrix = initial.numpy() if isinstance(initial, Tensor) else np.eye(4)
    return Registration(
        matrix, *reach_verdict(0.0, Doubt(), 0.0, pair.size_ratio, config),
        0.0, 0.0, math.nan, pair.voxel_size, (pair.source.dropped, pair.target.dropped), nothing, nothing,
        previews=(samples[0][::4], samples[1][::4]), samples=samples, candidates=(Candidate(matrix, 0.0),),
        target_frame=pair.target.cloud.frame,
    )  # fmt: skip


def _samples(pair: ScanPair) -> tuple[np.ndarray, np.ndarray]:
    own, other = (sample_rows(scan.points, _SAMPLES).numpy().astype(float) for scan in pair.scans)
    return own, other


def _measure_overlap(outcome: Outcome, scans: tuple[DenseCloud, DenseCloud], sample: np.ndarray) -> Overlap:
    """Of the cloud that lies more on the other. A warp has no inverse, so the target's share is then the voxels'."""
    if outcome.field and outcome.warped:
        warped = torch.from_numpy(outcome.field(sample_rows(torch.from_numpy(sample), PROBES).numpy()))
        overlap = measure_overlap(scans[1], scans[1].frame.to_working(warped))
        return overlap._replace(
            share=max(overlap.share, measure_fit(outcome.warped, outcome.matched.target.surface).overlap)
        )
    return mutual_overlap(scans, outcome.pose.cpu())


def _on_real_points(matches: Correspondences, pair: ScanPair, scans: tuple[DenseCloud, DenseCloud]) -> PointMatches:
    def snap(places: Tensor, prepared: PreparedScan, dense: DenseCloud) -> tuple[np.ndarray, np.ndarray]:
        nearest = dense.tree.query(places.cpu())[1][:, 0]
        if prepared.mesh:
            points = dense.frame.to_caller(dense.points[nearest])
            return points.numpy(), prepared.mesh.nearest_vertices(points).numpy()
        rows = dense.rows[nearest.numpy()]
        return prepared.points.numpy()[rows].astype(float), prepared.caller_rows(rows)

    (own, own_rows), (other, other_rows) = map(snap, matches[:2], pair.scans, scans)
    return PointMatches(own, other, matches.weights.numpy(force=True), own_rows, other_rows)


def _information_to_caller(information: Tensor | None, matrix: np.ndarray, target: Frame) -> np.ndarray:
    """From a step about the target's centre, in voxels, to a motion of the source's frame."""
    if information is None:
        return np.zeros((6, 6))
    pose = torch.from_numpy(matrix)
    linear, pivot = pose[:3, :3], transform(torch.linalg.inv(pose), target.center[None])[0]
    change = torch.block_diag(linear / linear[0].norm(), linear / target.voxel_size)
    change[3:, :3] = -change[3:, 3:] @ cross_matrix(pivot)
    information = change.T @ information @ change
    return ((information + information.T) / 2).numpy()
