"""A cleaned cloud that remembers its encodings."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from malca.config.search import ViewpointRule
from malca.geometry.mesh import Mesh
from malca.geometry.outside import Outside, find_outside
from malca.geometry.scale import robust_center, sample_rows, voxel_size_for
from malca.geometry.strays import find_strays
from malca.geometry.surface import Surface
from malca.ops.neighbors import NeighborIndex
from malca.ops.pickling import PickledByValue
from malca.scans.dense import DenseCloud, DenseMesh
from malca.scans.encoded import EncodedScan
from malca.scans.frame import Frame
from malca.scans.inputs import CleanCloud, as_position, clean_cloud

_FINEST, _COARSEST = 16, 40  # how far a given voxel size may be from the cloud's own


@dataclass(eq=False)
class PreparedScan(PickledByValue):
    """What `MaLCARegistrar.prepare` returns. Pass it to that registrar's ``register`` in place of the cloud."""

    cloud: CleanCloud = field(repr=False)
    strays: np.ndarray = field(repr=False)  # rising rows among the cloud's, which `points` leaves out
    points: Tensor = field(repr=False)  # (N, 3): the usable points, or samples of a mesh's surface
    center: Tensor = field(repr=False)  # (3,)
    viewpoint: Tensor | None  # (3,), as the caller gave it
    own_size: float  # the voxel size that the cloud would choose alone
    pinned_size: float | None
    outside: Outside | None = field(default=None, repr=False)  # of a whole shape, if a model asked
    reused: bool = False  # whether it outlives a call
    encodings: dict[tuple[Hashable, ViewpointRule], EncodedScan] = field(default_factory=dict, repr=False)
    _dense: tuple[EncodedScan, DenseCloud] | None = field(default=None, repr=False)

    @property
    def mesh(self) -> Mesh | None:
        return self.cloud.mesh

    @property
    def stated_viewpoint(self) -> Tensor | None:
        return None if self.cloud.viewpoint is None else torch.tensor(self.cloud.viewpoint)

    @property
    def is_2d(self) -> bool:
        return not sample_rows(self.points, 500)[:, 2].any()

    @property
    def dropped(self) -> int:
        return len(self.cloud.dropped_rows)

    @property
    def rows(self) -> int:
        """How many the caller gave: points, or a mesh's vertices."""
        return len(self.mesh.vertices) if self.mesh else len(self.cloud.points) + self.dropped

    def at_rows(self, rows: np.ndarray) -> np.ndarray:
        """The caller's ``rows`` ``(K,)`` as ``(K, 3)`` float64; NaN for those that were dropped."""
        if self.mesh:
            return self.mesh.vertices.numpy()[rows]
        dropped = self.cloud.dropped_rows
        kept = self.cloud.points.numpy()[(rows - np.searchsorted(dropped, rows, "right")).clip(0)]
        return np.where(np.isin(rows, dropped)[:, None], np.nan, kept.astype(float))

    def caller_rows(self, rows: np.ndarray) -> np.ndarray:
        """The caller's rows ``(K,)`` for ``rows`` of `points`."""
        for left_out in (self.strays, self.cloud.dropped_rows):
            rows = rows + np.searchsorted(left_out - np.arange(len(left_out)), rows, "right")
        return rows

    def dense(self, encoded: EncodedScan) -> DenseCloud:
        """This scan at its own resolution, in the working frame of one of its encodings."""
        if (latest := self._dense) is None or latest[0] is not encoded:
            frame, coarse = Frame(self.center, encoded.frame.voxel_size), encoded.surface
            if not coarse.normals.is_cpu:
                coarse = Surface(NeighborIndex(coarse.points.cpu()), coarse.normals.cpu())
            viewpoint = None if encoded.viewpoint is None else encoded.viewpoint.cpu()
            self._dense = latest = (
                encoded,
                (
                    DenseMesh(self.mesh, frame, coarse)
                    if self.mesh
                    else DenseCloud(self.points, frame, coarse, viewpoint, encoded.viewpoint_is_exact)
                ),
            )
        return latest[1]

    def scaled(self, factor: float, most_points: int | None = None) -> "PreparedScan":
        """A copy in another unit. With ``most_points`` it may be a sample, whose rows mean nothing."""
        points = sample_rows(self.points, most_points or len(self.points)).double() * factor
        mesh = self.mesh and self.mesh._replace(vertices=self.mesh.vertices * factor)
        stated = None if self.cloud.viewpoint is None else self.cloud.viewpoint * factor
        return PreparedScan(
            self.cloud._replace(viewpoint=stated, mesh=mesh), self.strays, points, self.center * factor,
            None if self.viewpoint is None else self.viewpoint * factor, self.own_size * factor, None,
            outside=self.outside and self.outside._replace(points=self.outside.points * factor),
        )  # fmt: skip

    def kept(self, voxel_size: float | None) -> Self:
        """A copy that shares no memory with the caller's cloud, and is meant to be used again."""
        cloud = self.cloud._replace(points=self.cloud.points.clone())
        points = self.points if len(self.strays) else cloud.points
        return replace(self, cloud=cloud, points=points, pinned_size=voxel_size or self.pinned_size, reused=True)


def prepare_cloud(cloud: Any, name: str, budget: int, voxel_size: float | None, viewpoint: Any = None) -> PreparedScan:
    if not isinstance(cloud, PreparedScan):
        position = None if viewpoint is None else as_position(viewpoint, f"the viewpoint of {name}")
        clean = clean_cloud(cloud, name)
        points, center = clean.points, robust_center(clean.points)
        strays = np.empty(0, int) if clean.mesh else np.flatnonzero(find_strays(points, center))
        if len(strays):
            points = torch.from_numpy(np.delete(points.numpy(), strays, 0))
            center = robust_center(points)
        cloud = PreparedScan(
            clean, strays, points, center, position, voxel_size_for(points, budget, center), voxel_size
        )
        _warn_of_lost_precision(cloud, name)
    elif viewpoint is not None:
        raise ValueError(f"{name} is already prepared; give its viewpoint to the first prepare()")
    if voxel_size:  # A map may be worked on in tiles, as finely as its points allow.
        check_voxel_size(cloud, name, voxel_size, max(_FINEST, (2 * len(cloud.points) / budget) ** 0.5))
    return cloud


def check_voxel_size(scan: PreparedScan, name: str, voxel_size: float, finest: float = _FINEST) -> None:
    if not scan.own_size / finest < voxel_size < scan.own_size * _COARSEST:
        raise ValueError(
            f"a voxel size of {voxel_size:g} is far from the {scan.own_size:.2g} that suits {name}; "
            "it must be in the cloud's units, or left out"
        )


def as_whole(scan: PreparedScan, budget: int) -> PreparedScan:
    """The scan with its outside, and the voxel size for that ``budget``, if it is a whole shape."""
    if scan.viewpoint is not None or not (outside := find_outside(scan.points, scan.mesh, scan.center, scan.own_size)):
        return scan
    return replace(scan, outside=outside, own_size=voxel_size_for(scan.points, budget, scan.center), encodings={})


def _warn_of_lost_precision(cloud: PreparedScan, name: str) -> None:
    step = float(cloud.center.abs().max()) * torch.finfo(cloud.points.dtype).eps
    if step > cloud.own_size / 4:
        warnings.warn(
            f"{name} is {cloud.points.dtype} far from the origin, where its values come in steps of about {step:.2g}: "
            "precision is already lost. Keep map coordinates in float64 from the file on.",
            stacklevel=2,
        )
