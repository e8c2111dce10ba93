"""The shape of a cloud about each of its points: a plane, a line or a volume."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import kernel
from malca.ops.patches import principal_axes_array

# Ratios of a patch's variances.
_THIN, _NARROW = 0.25, 0.06  # least over middle, below which it is flat; middle over greatest, below which it is a line
_NARROW_IF_FLAT = 0.2
_AS_THIN = 1.5  # along a coarser normal over the least, up to which the patch does not contradict that normal
_PLANAR = 0.8  # the squared length of a coarser normal from which it is believed

AXES, VARIANCES, IS_LINE, IS_VOLUME, LIFT, COLUMNS = 3, 12, 15, 16, 17, 18  # a table's columns, after the point's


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
        return self.table[:, AXES : AXES + 3]

    @property
    def axes(self) -> Tensor:
        """``(N, 3, 3)``: rows from the normal to the longest direction."""
        return self.table[:, AXES:VARIANCES].unflatten(1, (3, 3))

    @property
    def variances(self) -> Tensor:
        """``(N, 3)``, along the axes."""
        return self.table[:, VARIANCES:IS_LINE]

    @property
    def extents(self) -> Tensor:
        """``(N,)``: the mean squared radius."""
        return self.table[:, VARIANCES + 1] + self.table[:, VARIANCES + 2]

    @property
    def is_line(self) -> Tensor:
        return self.table[:, IS_LINE] > 0

    @property
    def is_volume(self) -> Tensor:
        return self.table[:, IS_VOLUME] > 0

    @property
    def lifts(self) -> Tensor:
        """``(N,)``: from each point to its patch's plane, along the normal."""
        return self.table[:, LIFT]

    @property
    def is_sheet(self) -> Tensor:
        """``(N,)``: flat and wide by its own points. A scanner's curved ring has a plane too, but is not one."""
        least, middle, greatest = self.variances.unbind(1)
        return (least < _THIN / 3 * middle) & (middle > 2 * _NARROW * greatest)


def fit_patches(
    points: np.ndarray, cloud: np.ndarray, neighbors: np.ndarray, coarse_normals: np.ndarray, flat: bool = False
) -> np.ndarray:
    """The `Patches`' table for ``points`` ``(N, 3)`` whose ``neighbors`` ``(N, K)`` are rows of the ``cloud``.

    ``coarse_normals`` ``(N, 3)``, from wider neighbourhoods and short where those are no planes, are taken wherever
    the patch does not contradict them. They are steadier under noise, and see the surface under a scanner's ring.
    In a ``flat`` cloud, such as a 2D scan, a line is no ring but the thing itself.
    """
    table = np.empty((len(points), COLUMNS), np.float32)
    _classify(points, *principal_axes_array(cloud, neighbors), coarse_normals, flat, table)
    return table


@kernel
def _classify(
    points: np.ndarray, centers: np.ndarray, variances: np.ndarray, axes: np.ndarray, coarse: np.ndarray, flat: bool,
    table: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(points)):
        least, middle, greatest = variances[i, 0], variances[i, 1], variances[i, 2]
        line = middle <= (_NARROW_IF_FLAT if flat else _NARROW) * greatest
        x, y, z = coarse[i, 0], coarse[i, 1], coarse[i, 2]
        squared, across = x * x + y * y + z * z, 0.0
        for axis in range(3):
            along = axes[i, axis, 0] * x + axes[i, axis, 1] * y + axes[i, axis, 2] * z
            across += along * along * variances[i, axis] / max(squared, 1e-12)
        adopted = squared > _PLANAR and across <= _AS_THIN * (middle if line else least) and not (line and flat)
        row = table[i]
        row[VARIANCES], row[VARIANCES + 1], row[VARIANCES + 2] = across if adopted else least, middle, greatest
        row[IS_LINE], row[IS_VOLUME] = line and not adopted, least > _THIN * middle and not line and not adopted
        row[LIFT] = 0
        for k in range(3):
            normal = coarse[i, k] / np.sqrt(squared) if adopted else axes[i, 0, k]
            row[k], row[AXES + k] = points[i, k], normal
            row[AXES + 3 + k], row[AXES + 6 + k] = axes[i, 1, k], axes[i, 2, k]
            row[LIFT] += (centers[i, k] - points[i, k]) * normal


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over a last axis of 3; several times faster than a sum over so short an axis."""
    return (a * b) @ a.new_ones(3)


def unit(vectors: Tensor) -> Tensor:
    """``F.normalize`` over a last axis of 3, as much faster."""
    return vectors * dot(vectors, vectors).clamp_(min=1e-24).rsqrt_()[..., None]
