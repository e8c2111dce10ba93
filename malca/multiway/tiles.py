"""A map too large to encode whole: its points by cell, and its features, from which tiles are cut for a scan."""

import math
from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from malca.geometry.scale import robust_center
from malca.multiway.described import Described, describe
from malca.multiway.placing import best_fitting, poses_of_votes
from malca.multiway.votes import FeatureIndex
from malca.multiway.workers import Workers
from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool
from malca.scans.encoder import Encoder
from malca.scans.prepared import PreparedScan

CELL = 16.0  # voxels
_BLOCK = 6  # cells a side that are encoded together
_LEAST_POINTS, _LEAST_FEATURES = 100, 10  # of a block, and of a tile
_TELLING = 1 / 3  # the share of a scan's features that test a pose: those like few others, and so no floor's
_SHARED, _REMEMBERED = 1.7, 2  # the ratio of voxel sizes that share tiles, and how many sizes a map keeps
_WIDER = 1.2  # a tile's radius over the scan's


class Buckets:
    """The rows of some points, by the cube that they are in."""

    def __init__(self, points: Tensor, side: float, origin: Tensor | None = None) -> None:
        centroids, labels = voxel_pool(points, side, origin)
        self.centroids, self.cubes = centroids.numpy(), np.floor(centroids.numpy() / side)
        self._rows = labels.argsort(stable=True).int().numpy()
        self._bounds = np.r_[0, labels.bincount().cumsum(0).numpy()]
        self._tree = KDTree(self.cubes)

    def rows(self, buckets: Iterable[int]) -> np.ndarray:
        return np.concatenate([self._rows[:0], *(self._rows[self._bounds[k] : self._bounds[k + 1]] for k in buckets)])

    def around(self, cubes: np.ndarray, reach: int) -> list[int]:
        """The buckets within ``reach`` cubes of any of the ``cubes`` ``(K, 3)``."""
        return sorted(set().union(*self._tree.query_ball_point(np.unique(cubes, axis=0), reach + 0.5, p=np.inf)))


class TiledMap:
    """At one voxel size. It keeps no reference to the map, which each call is given."""

    def __init__(self, scan: PreparedScan, voxel: float) -> None:
        self.voxel, self._cells = voxel, Buckets(scan.points, CELL * voxel, scan.center)
        self._index: TileIndex | None = None

    def rows_near(self, places: np.ndarray, margin: float) -> np.ndarray:
        """The rising rows of the cells within ``margin`` voxels of ``places`` ``(N, 3)``, in the working frame."""
        corners = places[:, None] + margin * np.array(list(product((-1, 1), repeat=3)))
        return np.sort(self._cells.rows(self._cells.around(np.floor(corners.reshape(-1, 3) / CELL), 0)))

    def index(self, scan: PreparedScan, encoder: Encoder) -> "TileIndex":
        """Encoded at first use: a scan with a good initial pose needs none of it."""
        if self._index is None:
            blocks = Buckets(torch.from_numpy(self._cells.cubes + 0.5), _BLOCK)
            tasks = [(scan, self._cells, blocks.rows([block]), self.voxel) for block in range(len(blocks.cubes))]
            parts = [part for part in Workers(encoder, None, False).map(_encode_block, tasks, "") if part]
            self._index = TileIndex(parts)
        return self._index


class TileIndex:
    """The features of the whole map, on the CPU and in its working frame."""

    def __init__(self, parts: list[tuple[Described, Tensor]]) -> None:
        self._ends, self._vectors = (torch.cat(column) for column in zip(*(part for part, _ in parts), strict=True))
        self._features = FeatureIndex(torch.cat([features for _, features in parts]))
        self._cells, self._places = Buckets(self._ends[:, :3], CELL), NeighborIndex(self._ends[:, :3])

    def most_alike(self, ends: Tensor, features: Tensor, count: int) -> Iterator[Described]:
        """The tiles where the votes of a scan's ``features`` best place its shape, ``ends`` ``(N, 6)``."""
        rows, weights = self._features.votes(features)
        votes = weights.flatten().argsort(descending=True, stable=True)
        radius = max(float(ends[:, :3].norm(dim=1).quantile(0.9)), CELL)
        poses = poses_of_votes(ends[votes // weights.shape[1]], self._ends[rows.flatten()[votes]], radius)
        telling = weights.sum(1).topk(math.ceil(_TELLING * len(ends))).indices.sort().values
        centers = best_fitting(poses, ends[telling, :3], self._places)[:, :3, 3]  # of the scan
        for _ in range(count):
            if not len(centers):
                return
            center = centers[0]
            centers = centers[(centers - center).norm(dim=1) >= CELL / 2]
            cubes = self._cells.around(np.floor(center.numpy()[None] / CELL), math.ceil(_WIDER * radius / CELL))
            rows = torch.from_numpy(self._cells.rows(cubes))
            if len(rows := rows[(self._ends[rows, :3] - center).norm(dim=1) < _WIDER * radius]) > _LEAST_FEATURES:
                yield Described(self._ends[rows], self._vectors[rows].float())


_tilings: WeakKeyDictionary[PreparedScan, list[tuple[Hashable, TiledMap]]] = WeakKeyDictionary()


def tiles_for(scan: PreparedScan, encoder: Encoder, voxel: float) -> TiledMap:
    """They last as long as the map, and serve every scan of about that ``voxel``: they only say where to look."""
    known = _tilings.get(scan, [])
    for weights, tiles in known:
        if weights == encoder.fingerprint and 1 / _SHARED < tiles.voxel / voxel < _SHARED:
            return tiles
    _tilings[scan] = [*known[1 - _REMEMBERED :], (encoder.fingerprint, tiles := TiledMap(scan, voxel))]
    return tiles


def crop(scan: PreparedScan, rows: np.ndarray) -> PreparedScan:
    points, none = scan.points[torch.from_numpy(rows)], np.empty(0, int)
    cloud = scan.cloud._replace(points=points, dropped_rows=none)
    return PreparedScan(cloud, none, points, robust_center(points), scan.viewpoint, scan.own_size, None)


def _encode_block(
    encoder: Encoder, scan: PreparedScan, cells: Buckets, members: np.ndarray, voxel: float
) -> tuple[Described, Tensor] | None:
    """With the backbone's features, both in half precision. A map has no one viewpoint."""
    if len(rows := cells.rows(members)) < _LEAST_POINTS:
        return None
    encoded = encoder.encode(block := crop(scan, rows), voxel, "none")
    ends, vectors = (part.cpu() for part in describe(encoder.network, encoded))
    ends[:, :3] += ((block.center - scan.center) / voxel).float()
    return Described(ends, vectors.half()), encoded.encoding.features.half().cpu()
