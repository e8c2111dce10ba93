"""What `MaLCARegistrar.register` returns. Everything is NumPy, in the caller's frames and units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
from torch import Tensor

from malca.io import ReferenceFrame
from malca.io.motion import Affine
from malca.io.objects import move_like
from malca.scans.inputs import as_points
from malca.warp_field import WarpField


@dataclass(frozen=True, eq=False)
class PointMatches:
    """Matched places ``(K, 3)`` in each cloud, and scores ``(K,)``. A place is the centroid of a few points."""

    source_points: np.ndarray
    target_points: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, eq=False)
class Registration:
    """The pose, with ``target ≈ R @ source + t``, and how far to trust it.

    Attributes:
        transform: 4x4 float64. It is the best pose found, also when ``success`` is False.
        success: whether the pose can be relied on.
        confidence: the estimated chance that it is right.
        reason: the verdict in plain words.
        rival_confidence: the estimated chance that one of the other candidate poses is right instead.
        overlap: the larger of the shares of each cloud that lie on the other.
        residual: the root mean square distance from the overlapping points to the other surface; NaN without overlap.
        voxel_size: the length from which all others were derived.
        dropped: how many rows of the source and of the target were not finite, or were piles of zeros.
        matches: feature matches after rematching; never ICP's nearest points.
        initial_matches: the matcher's own, before rematching.
        previews: the source and the target, thinned to about the voxel size.
        warp_field: of a non-rigid registration, whose ``transform`` is only the best rigid part; otherwise None.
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
    target_frame: ReferenceFrame = field(default=ReferenceFrame(), repr=False)
    _reliability: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)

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

    def reliability(self, points: Any) -> np.ndarray:
        """For source ``points`` ``(N, 3)``, the chance ``(N,)`` that each is put in the right place.

        A pose is right or wrong as a whole, so a rigid result gives its confidence everywhere.
        """
        points = as_points(points, "points")
        return np.full(len(points), self.confidence) if self._reliability is None else self._reliability(points)

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the clouds before and after, the matches and the residuals; saved to any ``path``."""
        from malca.reporting.plotting import plot_registration

        return plot_registration(self, path)
