"""What `MaLCARegistrar.register` returns. Everything is NumPy, in the caller's frames and units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from malca.io import ReferenceFrame
from malca.io.motion import Affine
from malca.io.objects import move_like
from malca.ops.pickling import PickledByValue
from malca.ops.threads import fork_safe
from malca.reporting.summaries import PairSummary
from malca.scans.dense import DenseCloud
from malca.scans.distances import distances_to
from malca.scans.inputs import as_points
from malca.warp_field import WarpField


@dataclass(frozen=True, eq=False)
class PointMatches:
    """Matched points ``(K, 3)`` of each cloud, their scores ``(K,)``, and their rows ``(K,)`` in the caller's arrays.

    ``source_points`` is ``source[source_rows]``. On a mesh a point is anywhere on a face, and its row is that of the
    nearest vertex.
    """

    source_points: np.ndarray
    target_points: np.ndarray
    scores: np.ndarray
    source_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    target_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A 4x4 pose that was weighed, and the estimated chance that it is the right one."""

    transform: np.ndarray
    confidence: float


@dataclass(frozen=True, eq=False)
class Registration(PickledByValue):
    """The pose, with ``target ≈ R @ source + t``, and how far to trust it.

    Attributes:
        transform: 4x4 float64. It is the best pose found, also when ``success`` is False.
        success: whether the pose can be relied on.
        confidence: the estimated chance that it is right.
        reason: the verdict in plain words.
        rival_confidence: the estimated chance that one of the other candidate poses is right instead.
        overlap: the larger of the shares of each cloud's points that lie on the other, within five times the noise.
        residual: the root mean square distance from those points to the other surface; NaN without overlap.
        voxel_size: the length from which all others were derived.
        dropped: how many rows of the source and of the target were not finite, or were piles of zeros.
        matches: feature matches after rematching; never ICP's nearest points.
        initial_matches: the matcher's own, before rematching.
        previews: the source and the target, thinned to about the voxel size.
        warp_field: of a non-rigid registration, whose ``transform`` is only the best rigid part; otherwise None.
        samples: up to 20,000 of the source's and of the target's own points.
        information: 6x6, the inverse covariance of the rotation vector and then the shift of a small motion E of the
            source's frame, with ``truth = transform @ E``. It is zero for a warp, and without overlap.
        candidates: the distinct poses that were weighed, the best first. The first is ``transform``.
        scale: the factor that ``transform`` includes; 1 unless a scale was asked for.
        target_frame: what the target's file said of its frame, which `align` hands on.
    """

    transform: np.ndarray
    success: bool
    confidence: float
    reason: str
    rival_confidence: float
    overlap: float
    residual: float
    voxel_size: float
    dropped: tuple[int, int]
    matches: PointMatches = field(repr=False)
    initial_matches: PointMatches = field(repr=False)
    previews: tuple[np.ndarray, np.ndarray] = field(repr=False)
    warp_field: WarpField | None = field(default=None, repr=False)
    samples: tuple[np.ndarray, np.ndarray] = field(default=(np.empty((0, 3)), np.empty((0, 3))), repr=False)
    information: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)), repr=False)
    candidates: tuple[Candidate, ...] = field(default=(), repr=False)
    scale: float = 1.0
    _surface: DenseCloud | None = field(default=None, repr=False)
    target_frame: ReferenceFrame = field(default=ReferenceFrame(), repr=False)
    _reliability: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)
    _up: np.ndarray | None = field(default=None, repr=False)

    @property
    def inverse(self) -> np.ndarray:
        """The 4x4 that moves the target onto the source."""
        return np.linalg.inv(self.transform)

    def warp(self, points: Any) -> Any:
        """Move ``(N, 3)`` points from the source's frame to the target's, in float64. A tensor gives a tensor."""
        if self.warp_field is not None:
            return self.warp_field(points)
        if isinstance(points, Tensor):
            matrix = points.double().new_tensor(self.transform)
            return points.double() @ matrix[:3, :3].T + matrix[:3, 3]
        with np.errstate(invalid="ignore"):
            return as_points(points, "points") @ self.transform[:3, :3].T + self.transform[:3, 3]

    def align(self, cloud: Any) -> Any:
        """A moved copy, of the type given: an array, a tensor, a `PointCloud`, or an Open3D or trimesh object.

        Whatever has a direction turns, missing returns stay missing, and the rest is kept. float32 becomes float64
        where rounding would show. A `PointCloud`, which a path also gives, takes the target's coordinate system.
        """
        motion = Affine(self.transform) if self.warp_field is None else self.warp_field.motion
        return move_like(cloud, motion, self.target_frame)

    @fork_safe
    @torch.inference_mode()
    def distances(self, points: Any) -> np.ndarray:
        """For source ``points`` ``(N, 3)``, once moved, the signed distance ``(N,)`` to the target's surface.

        It is NaN outside the overlap: past the target's rim, or more than about four voxels off. It is positive outside
        a mesh, and on the sensor's side of a scan. Without a sensor it is positive above a terrain, and else away from
        the target's centre.
        """
        moved = self.warp(as_points(points, "points"))
        if self._surface is None:
            return np.full(len(moved), np.nan)
        with torch.autocast("cpu", enabled=False):
            return distances_to(self._surface, moved)

    def reliability(self, points: Any) -> np.ndarray:
        """For source ``points`` ``(N, 3)``, the chance ``(N,)`` that each is put in the right place.

        A pose is right or wrong as a whole, so a rigid result gives its confidence everywhere.
        """
        points = as_points(points, "points")
        return np.full(len(points), self.confidence) if self._reliability is None else self._reliability(points)

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the verdict, a top view, a section and the distances; saved to any ``path``."""
        from malca.reporting.picture import plot_pair

        return plot_pair(self._summary(), path)

    def report(self, path: str | PathLike[str], *, names: tuple[str, str] = ("source", "target")) -> None:
        """Write one HTML page, which needs no network, with the verdict, the picture, a 3D view and the pose."""
        from malca.reporting.report import write_pair_report

        write_pair_report(self._summary(), path, names)

    def _summary(self) -> PairSummary:
        source, target = self.samples
        return PairSummary(
            self.warp(source), target, self.distances(source), self.transform,
            self.success, self.confidence, self.reason, self.overlap, self.residual,
            candidates=[(each.transform, each.confidence) for each in self.candidates],
            unwarped=None if self.warp_field is None else Affine(self.transform)(source)[0], up=self._up,
        )  # fmt: skip
