"""A scan at its own resolution, in its working frame and on the CPU: the real points, or a mesh's triangles."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from malca._tensors import gather
from malca.geometry.mesh import Mesh
from malca.geometry.patches import COLUMNS, Patches, dot, fit_patches
from malca.geometry.scale import sample_rows, spread_rows
from malca.geometry.surface import Surface
from malca.geometry.triangles import nearest_on_triangles
from malca.ops.jit import as_array
from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool
from malca.scans.frame import Frame
from malca.scans.free_space import FreeSpace

MOST_POINTS = 250_000  # more are averaged on a grid, which keeps what they say and bounds the memory
_FINEST_GRID = 1 / 6  # voxels; about that many cubes then hold points
_NEIGHBORS, _TRIANGLES_TRIED = 10, 4
_FLAT = 0.01  # voxels
_FARTHEST = 1e5  # voxels


class DenseCloud:
    """``coarse`` is the same scan on a grid of one voxel. A point's patch is fitted when it is first asked for."""

    exact = False  # whether `nearest` gives the surface's nearest point, and not only a sample of it

    def __init__(
        self, points: Tensor, frame: Frame, coarse: Surface, viewpoint: Tensor | None = None, is_exact: bool = False
    ) -> None:
        self.frame, self.coarse, self.viewpoint, self.viewpoint_is_exact = frame, coarse, viewpoint, is_exact
        self.points, self.rows = _bounded(points, frame)  # (N, 3), and for each (N,) a row of the given ones
        self._table, self._fitted = np.empty((len(self.points), COLUMNS), np.float32), np.zeros(len(self.points), bool)

    @cached_property
    def tree(self) -> NeighborIndex:
        return NeighborIndex(self.points)

    @cached_property
    def free_space(self) -> FreeSpace | None:
        return None if self.viewpoint is None else FreeSpace(sample_rows(self.points, 60_000), self.viewpoint)

    @cached_property
    def radius(self) -> float:
        """The median distance of its voxels from its centre."""
        return float(self.coarse.points.norm(dim=1).median()) + 1e-9

    @cached_property
    def flat(self) -> bool:
        points = self.coarse.points.double()
        return len(points) < 4 or bool(torch.linalg.eigvalsh(points.T.cov())[0] < _FLAT**2)

    @cached_property
    def is_outline(self) -> bool:
        """Whether it is flat, and lines for the most part."""
        return self.flat and bool(self._typical.is_line.float().mean() > 0.5)

    @cached_property
    def _typical(self) -> Patches:
        return self.patches(spread_rows(len(self.points), 200))

    @cached_property
    def thickness(self) -> float:
        """The median variance along the normals, from noise and curvature."""
        return float(self._typical.variances[:, 0].median())

    @property
    def spacing(self) -> float:
        """The median radius of a patch."""
        return float(self._typical.extents.median().sqrt()) + 1e-9

    def patches(self, rows: Tensor) -> Patches:
        return Patches(torch.from_numpy(self.table(rows.numpy())))

    def table(self, rows: np.ndarray) -> np.ndarray:
        """That of the `patches`, for kernels."""
        if len(new := np.sort(rows[~self._fitted[rows]])):
            new = new[np.searchsorted(new, new) == np.arange(len(new))]  # several times faster than np.unique
            # Threads may fit a patch twice, but never read half of one.
            self._table[new] = self._fit(new)
            self._fitted[new] = True
        return self._table.take(rows, 0)

    def nearest(self, places: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Which ``(K,)`` of the ``places`` ``(N, 3)`` are within ``radius`` of the scan, and the `table` there."""
        rows = self.tree.query_array(places, 1, radius)[1][:, 0]
        found = np.flatnonzero(rows >= 0)
        return found, self.table(rows[found])

    def _fit(self, rows: np.ndarray) -> np.ndarray:
        cloud, normals = as_array(self.points), as_array(self.coarse.normals)
        # A 2D scanner's beams may lie closer than its noise.
        count = _NEIGHBORS * (min(4, round(len(cloud) / len(normals) / 1.5) or 1) if self.flat else 1)
        neighbors = self.tree.query_array(points := cloud.take(rows, 0), min(count, len(cloud)))[1]
        voxels = self.coarse.tree.query_array(points)[1][:, 0]
        return fit_patches(points, cloud, neighbors, normals.take(voxels, 0), self.flat)


class DenseMesh(DenseCloud):
    """Its points are samples of the faces, by which the faces near a place are found. Normals follow the winding."""

    exact = True

    def __init__(self, mesh: Mesh, frame: Frame, coarse: Surface) -> None:
        self._mesh = Mesh(frame.to_working(mesh.vertices), mesh.faces)
        self._normals = F.normalize(mesh.area_normals(), dim=1, eps=1e-300).float()
        samples, self._faces = mesh.sample(MOST_POINTS // 4)
        self._extent = float(mesh.area_normals().norm(dim=1).sum()) / len(samples) / frame.voxel_size**2
        super().__init__(samples, frame, coarse)

    @cached_property
    def _locator(self) -> tuple[NeighborIndex, Tensor]:
        """With the centres of the faces that are too small for a sample."""
        small = (self._faces.bincount(minlength=len(self._normals)) == 0).nonzero()[:, 0]
        centers = gather(self._mesh.vertices, self._mesh.faces[small]).mean(1)
        return NeighborIndex(torch.cat([self.points, centers])), torch.cat([self._faces, small])

    @override
    def table(self, rows: np.ndarray) -> np.ndarray:
        return self._flat(self.points[rows], self._faces[rows])

    @override
    def nearest(self, places: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        tree, faces = self._locator
        near = tree.query_array(places, _TRIANGLES_TRIED, radius)[1]
        found = np.flatnonzero(near[:, 0] >= 0)
        points, rows = torch.from_numpy(places[found, None]), torch.from_numpy(near[found])
        faces = gather(faces, torch.where(rows < 0, rows[:, :1], rows))  # (K, tried)
        corners = gather(self._mesh.vertices, gather(self._mesh.faces, faces))
        nearest = nearest_on_triangles(points, corners, gather(self._normals, faces))
        best = dot(nearest - points, nearest - points).argmin(1, keepdim=True)
        return found, self._flat(nearest.take_along_dim(best[..., None], 1)[:, 0], faces.gather(1, best)[:, 0])

    def _flat(self, points: Tensor, faces: Tensor) -> np.ndarray:
        axes = F.pad(gather(self._normals, faces)[:, None], (0, 0, 0, 2))
        variances, never = points.new_tensor([0, self._extent, self._extent]), points.new_zeros(len(points))
        return Patches.of(points, axes, variances.expand(len(points), 3), never, never, never).table.numpy()


def _bounded(points: Tensor, frame: Frame) -> tuple[Tensor, np.ndarray]:
    grid, center, rows = _FINEST_GRID * frame.voxel_size, frame.center, None
    while len(points) > MOST_POINTS:
        points, labels = voxel_pool(points, grid, center)
        # Cubes are numbered in the order of their first points.
        highest = np.maximum.accumulate(labels.numpy(), out=labels.numpy())
        firsts = np.searchsorted(highest, np.arange(len(points), dtype=highest.dtype))
        rows, center, grid = firsts if rows is None else rows[firsts], 0 * center, 1.5 * grid
    working = ((points - center) / frame.voxel_size).clamp(-_FARTHEST, _FARTHEST).float()
    return working, np.arange(len(points)) if rows is None else rows
