"""What `MaLCARegistrar.register_many` returns. Everything is NumPy, in the caller's frames and units."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from malca.io import ReferenceFrame
from malca.io.motion import Affine
from malca.io.objects import move_like
from malca.reporting.summaries import SiteSummary


@dataclass(frozen=True, eq=False)
class Link:
    """Two scans, by their places in the list, as they were measured before the pose graph.

    Attributes:
        transform, information, overlap, residual: as in a `Registration` of ``source`` onto ``target``.
        confidence: the estimated chance that the two are joined rightly, given all the links.
    """

    source: int
    target: int
    transform: np.ndarray = field(repr=False)
    information: np.ndarray = field(repr=False)
    overlap: float
    residual: float
    confidence: float


@dataclass(frozen=True, eq=False)
class SiteRegistration:
    """Many scans, each placed in the frame of its group.

    Attributes:
        poses: ``(S, 4, 4)`` float64, each into the frame of its group's first scan.
        groups: ``(S,)``, numbered from the largest, which is 0. Poses of different groups have nothing in common.
        links: the measurements on which the poses rest.
        success: whether all the scans are in one group.
        reason: the verdict in plain words. It names the scans that were left out.
        names: each scan's path, or its number.
        frames: for each scan, what the file of its group's first scan said of its frame, which `align` hands on.
    """

    poses: np.ndarray = field(repr=False)
    groups: np.ndarray
    links: list[Link] = field(repr=False)
    success: bool
    reason: str
    names: list[str] = field(repr=False)
    frames: list[ReferenceFrame] = field(repr=False)
    summary: SiteSummary = field(repr=False)

    def align(self, scan: int, cloud: Any) -> Any:
        """A copy of ``cloud`` moved by the pose of that ``scan``, as `Registration.align` moves it."""
        return move_like(cloud, Affine(self.poses[scan]), self.frames[scan])

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page that needs no network: the plan, links and loops, what was left out, and a 3D view."""
        from malca.reporting.report import write_site_report

        write_site_report(self.summary, path)
