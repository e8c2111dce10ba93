"""A cloud at several resolutions, with the neighbour lists that convolutions need."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from malca._tensors import Shapes
from malca.geometry.normals import facing, fit_normals, pool_normals
from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool

_NORMAL_NEIGHBORS = 20


@dataclass(frozen=True)
class Level:
    """The stacked points of one or more clouds at one resolution. Rows refer to the stack."""

    points: Tensor  # (N, 3)
    normals: Tensor  # (N, 3)
    facing: Tensor  # (N,)
    lengths: tuple[int, ...]  # of the clouds
    neighbors: Tensor  # (N, K) rows of this level
    finer: Tensor  # (N, K) rows of the level below; K is 0 on the first level
    coarser: Tensor  # (N, J) rows of the level above; J is 0 on the last level

    @property
    def ends(self) -> Tensor:
        """``(N, 7)``: position, normal and facing."""
        return torch.cat([self.points, self.normals, self.facing[:, None]], 1)

    def to(self, device: torch.device) -> "Level":
        moved: dict[str, Any] = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **moved)


Pyramid = tuple[Level, ...]


def build_pyramid(points: Tensor, neighbors: tuple[int, ...], upsample_neighbors: int = 1) -> Pyramid:
    """Pool ``points`` ``(N, 3)``, given in voxels, on grids of side 1, 2, 4 and so on.

    ``neighbors`` has each level's neighbour count. A level with too few points repeats the nearest one.
    """
    Shapes().check("points", points, "N 3")
    indexes = [NeighborIndex(points)]
    normals: list[Tensor] = []
    for depth in range(len(neighbors)):
        below = indexes[-1]
        pooled, labels = voxel_pool(below.points, 2.0**depth)
        indexes.append(NeighborIndex(pooled))
        normals.append(
            pool_normals(normals[-1], labels, len(pooled))
            if depth
            else fit_normals(below.points, _rows(below, indexes[-1], _NORMAL_NEIGHBORS))
        )
    indexes.pop(0)
    levels = []
    for depth, (index, k) in enumerate(zip(indexes, neighbors, strict=True)):
        size = len(index.points)
        none = index.points.new_empty(size, 0, dtype=torch.int32)
        finer = _rows(indexes[depth - 1], index, neighbors[depth - 1]) if depth else none
        coarser = _rows(indexes[depth + 1], index, upsample_neighbors) if 0 < depth < len(indexes) - 1 else none
        unknown = index.points.new_zeros(size)
        levels.append(Level(index.points, normals[depth], unknown, (size,), _rows(index, index, k), finer, coarser))
    return tuple(levels)


def seen_from(pyramid: Pyramid, viewpoint: Tensor | None) -> Pyramid:
    """One cloud's pyramid, with its normals' facing set for a sensor at ``viewpoint``."""
    return tuple(replace(level, facing=facing(level.points, level.normals, viewpoint)) for level in pyramid)


def stack_pyramids(pyramids: list[Pyramid]) -> Pyramid:
    """Join the pyramids of several clouds, so that one pass of the backbone serves them all."""
    if len(pyramids) == 1:
        return pyramids[0]
    by_depth = list(zip(*pyramids, strict=True))
    sizes = pyramids[0][0].neighbors.new_tensor([[sum(level.lengths) for level in levels] for levels in by_depth])
    starts = sizes.cumsum(1, dtype=sizes.dtype) - sizes

    def joined(depth: int, name: str, into: int) -> Tensor:
        rows = torch.cat([getattr(level, name) for level in by_depth[depth]])
        offsets = starts[into % len(starts)]  # wraps only for empty lists
        return rows + offsets.repeat_interleave(sizes[depth], output_size=len(rows))[:, None]

    return tuple(
        Level(
            torch.cat([level.points for level in levels]),
            torch.cat([level.normals for level in levels]),
            torch.cat([level.facing for level in levels]),
            tuple(length for level in levels for length in level.lengths),
            joined(depth, "neighbors", depth),
            joined(depth, "finer", depth - 1),
            joined(depth, "coarser", depth + 1),
        )
        for depth, levels in enumerate(by_depth)
    )


def _rows(among: NeighborIndex, around: NeighborIndex, k: int) -> Tensor:
    _, rows = among.query(around.points, k)
    return (rows if len(among.points) >= k else torch.where(rows < 0, rows[:, :1], rows)).int()
