"""The shape of a cloud about each of its points: a plane, a line or a volume."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.ops.patches import principal_axes

# Ratios of a patch's variances.
_THIN, _NARROW = 0.25, 0.06  # least over middle, below which it is flat; middle over greatest, below which it is a line
_NARROW_IF_FLAT = 0.2
_AS_THIN = 1.5  # along a coarser normal over the least, up to which the patch does not contradict that normal


class Patches(NamedTuple):
    """Columns of one table ``(N, 18)``, so that rows are taken and joined in one call."""

    table: Tensor

    @classmethod
    def of(
        cls, points: Tensor, axes: Tensor, variances: Tensor, line: Tensor, volume: Tensor, lift: Tensor
    ) -> "Patches":
        return cls(torch.cat([points, axes.flatten(1), variances, line[:, None], volume[:, None], lift[:, None]], 1))

    @property
    def points(self) -> Tensor:
        """``(N, 3)``, the cloud's own."""
        return self.table[:, :3]

    @property
    def normals(self) -> Tensor:
        """``(N, 3)``, of any sign."""
        return self.table[:, 3:6]

    @property
    def axes(self) -> Tensor:
        """``(N, 3, 3)``: rows from the normal to the longest direction."""
        return self.table[:, 3:12].unflatten(1, (3, 3))

    @property
    def variances(self) -> Tensor:
        """``(N, 3)``, along the axes."""
        return self.table[:, 12:15]

    @property
    def extents(self) -> Tensor:
        """``(N,)``: the mean squared radius."""
        return self.table[:, 13] + self.table[:, 14]

    @property
    def is_line(self) -> Tensor:
        return self.table[:, 15] > 0

    @property
    def is_volume(self) -> Tensor:
        return self.table[:, 16] > 0

    @property
    def lifts(self) -> Tensor:
        """``(N,)``: from each point to its patch's plane, along the normal."""
        return self.table[:, 17]

    @property
    def smoothed(self) -> Tensor:
        """``(N, 3)``: the points moved along their normals onto their patches' planes."""
        return torch.addcmul(self.points, self.normals, self.lifts[:, None])

    @property
    def is_sheet(self) -> Tensor:
        """``(N,)``: flat and wide by its own points. A scanner's curved ring has a plane too, but is not one."""
        least, middle, greatest = self.variances.unbind(1)
        return (least < _THIN / 3 * middle) & (middle > 2 * _NARROW * greatest)

    def take(self, rows: Tensor) -> "Patches":
        return Patches(gather(self.table, rows))


def fit_patches(
    points: Tensor, cloud: Tensor, neighbors: Tensor, coarse_normals: Tensor, flat: bool = False
) -> Patches:
    """Of ``points`` ``(N, 3)`` whose ``neighbors`` ``(N, K)`` are rows of the ``cloud``.

    ``coarse_normals`` ``(N, 3)``, from wider neighbourhoods and short where those are no planes, are taken wherever
    the patch does not contradict them. They are steadier under noise, and see the surface under a scanner's ring.
    In a ``flat`` cloud, such as a 2D scan, a line is no ring but the thing itself.
    """
    centers, variances, axes = principal_axes(cloud, neighbors)
    least, middle, greatest = variances.unbind(1)
    line = middle <= (_NARROW_IF_FLAT if flat else _NARROW) * greatest
    coarse = F.normalize(coarse_normals, dim=1)
    across = dot(dot(axes, coarse[:, None]).square(), variances)
    adopted = (dot(coarse_normals, coarse_normals) > 0.8) & (across <= _AS_THIN * torch.where(line, middle, least))
    adopted &= ~(line & flat)
    volume = (least > _THIN * middle) & ~line & ~adopted
    axes = torch.cat([torch.where(adopted[:, None], coarse, axes[:, 0])[:, None], axes[:, 1:]], 1)
    variances = torch.stack([torch.where(adopted, across, least), middle, greatest], 1)
    return Patches.of(points, axes, variances, line & ~adopted, volume, dot(centers - points, axes[:, 0]))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over a last axis of 3; several times faster than a sum over so short an axis."""
    return (a * b) @ a.new_ones(3)
