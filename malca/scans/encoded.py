"""One cloud, ready for matching at one voxel size."""

from dataclasses import dataclass
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor

from malca.geometry.planes import MainPlanes
from malca.geometry.pyramid import Level
from malca.geometry.surface import Surface
from malca.model.network import Encoding
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame
from malca.scans.free_space import FreeSpace
from malca.scans.viewpoint import ViewpointFinder
from malca.scans.visibility import Visibility


@dataclass(frozen=True)
class EncodedScan:
    """Everything is in the working frame."""

    frame: Frame
    points: Tensor  # pooled at half a voxel
    encoding: Encoding
    level: Level  # at which features are matched
    viewpoint: Tensor | None
    viewpoint_is_exact: bool
    finder: ViewpointFinder | None  # None if it has searched already

    @cached_property
    def sensor_place(self) -> Tensor | None:
        """The viewpoint or, if the scan was encoded without one, the best that a search finds."""
        if self.viewpoint is not None or self.finder is None:
            return self.viewpoint
        return self.finder.infer(Visibility(self.encoding.pyramid))[0]

    @cached_property
    def surface(self) -> Surface:
        finest = self.encoding.pyramid[0]
        return Surface(NeighborIndex(finest.points), finest.normals)

    @cached_property
    def planes(self) -> MainPlanes:
        return MainPlanes.of(self.level.points, self.level.normals, self.level.facing)

    @cached_property
    def level_index(self) -> NeighborIndex:
        return NeighborIndex(self.level.points)

    @cached_property
    def nearest_feature(self) -> Tensor:
        """For each point of the surface, the nearest point of the matching level."""
        return self.level_index.query(self.surface.points)[1][:, 0]

    def resample(self, values: Tensor, other: "EncodedScan") -> Tensor:
        """Carry ``values`` ``(N, C)`` to this matching level from that of the same cloud at another voxel size."""
        places = self.level.points * (self.frame.voxel_size / other.frame.voxel_size)
        distances, rows = other.level_index.query(places, 3)
        weights = F.normalize(1 / (distances.square() + 0.3), p=1, dim=1)
        return F.embedding_bag(rows.clamp(min=0), values, mode="sum", per_sample_weights=weights)

    @cached_property
    def free_space(self) -> FreeSpace | None:
        return None if self.viewpoint is None else FreeSpace(self.points, self.viewpoint)
