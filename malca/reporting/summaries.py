"""What pictures and reports are drawn from. Results fill these with NumPy arrays in the caller's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class PairSummary:
    """Two scans, and how well they were aligned. The points are samples, in the target's frame."""

    source: np.ndarray  # (N, 3), moved
    target: np.ndarray  # (M, 3)
    distances: np.ndarray  # (N,), signed; NaN outside the overlap
    transform: np.ndarray  # (4, 4)
    success: bool
    confidence: float
    reason: str
    overlap: float
    residual: float
    candidates: Sequence[tuple[np.ndarray, float]] = ()  # transforms and confidences, best first
    unwarped: np.ndarray | None = None  # (N, 3), the source under the rigid part of a warp
    up: np.ndarray | None = None  # (3,), if the caller gave it

    def finite(self) -> "PairSummary":
        """Without the source points that a failed pose or warp sent nowhere."""
        rows = np.isfinite(self.source).all(1)
        unwarped = None if self.unwarped is None else self.unwarped[rows]
        return replace(self, source=self.source[rows], distances=self.distances[rows], unwarped=unwarped)


@dataclass(frozen=True, eq=False)
class Station:
    """One scan of a site."""

    name: str
    pose: np.ndarray  # (4, 4), into the frame of its group
    group: int  # 0 for the largest
    points: np.ndarray  # (N, 3), a sample in the scan's own frame
    viewpoint: np.ndarray | None = None  # (3,), the sensor in the scan's own frame, if it is known
    reason: str = ""  # why the scan is not in the largest group

    @cached_property
    def center(self) -> np.ndarray:
        """``(3,)``, amid the points, in the scan's own frame."""
        return np.median(self.points, 0)


@dataclass(frozen=True, eq=False)
class StationLink:
    """A pair of scans as it was measured, before the pose graph."""

    source: int
    target: int
    transform: np.ndarray  # (4, 4), target ≈ transform @ source
    overlap: float
    residual: float
    confidence: float
    rejection: str = ""  # why the poses do not rest on this link; empty if they do


@dataclass(frozen=True, eq=False)
class SiteSummary:
    """Many scans, and how they were joined."""

    stations: Sequence[Station]
    links: Sequence[StationLink]
    success: bool
    reason: str
    up: np.ndarray | None = None  # (3,), in the frame of the largest group, if it is known
