"""What a sensor at a given position would have seen of a cloud."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_EMPTY = 1e9


class RangeImages:
    """The nearest range in each direction, from each of ``viewpoints`` ``(V, 3)``.

    The projection is azimuthal and equal-area, aimed at the cloud and zoomed to fit it, so one square image serves
    a narrow camera and a full sphere alike. Its border is left empty and catches all that falls outside.
    """

    def __init__(self, points: Tensor, viewpoints: Tensor, side: int) -> None:
        self.viewpoints, self.side = viewpoints, side
        axis = F.normalize(points.mean(0) - viewpoints + 1e-6, dim=-1)
        across = F.normalize(torch.linalg.cross(axis, F.one_hot(axis.abs().argmin(1), 3).to(axis)), dim=-1)
        self._axes = torch.stack([across, torch.linalg.cross(axis, across), axis], 1)
        plane, self.ranges = self._project(points)
        self.half_angle = (2.1 * plane.square().mean((1, 2)).mul(2).sqrt()).clamp(1e-3, 2.1)
        self.pixels = self._pixels(plane)
        nearest = points.new_full((len(viewpoints), side * side), _EMPTY).scatter_reduce_(
            1, self.pixels, self.ranges, "amin"
        )
        self.nearest = F.pad(nearest.view(-1, side, side)[:, 1:-1, 1:-1], (1, 1, 1, 1), value=_EMPTY)
        self.filled = self.nearest < _EMPTY

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Flat pixels and ranges ``(..., N)`` of ``points`` ``(..., N, 3)``, whose leading axes broadcast with V."""
        plane, ranges = self._project(points)
        return self._pixels(plane), ranges

    def _project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        local = self._axes @ points.mT - self._axes @ self.viewpoints[..., None]
        x, y, z = local.unbind(-2)
        ranges = (x * x + y * y + z * z).sqrt()
        return local[..., :2, :] * (ranges * (ranges + z) / 2).clamp(min=1e-9).rsqrt()[..., None, :], ranges

    def _pixels(self, plane: Tensor) -> Tensor:
        cells = (
            (plane * (self.side / 2 / self.half_angle)[:, None, None] + self.side / 2).clamp(0, self.side - 1).floor()
        )
        return (cells[..., 0, :] * self.side + cells[..., 1, :]).long()


def dilate(images: Tensor) -> Tensor:
    """The largest value of each 3x3 block of ``(V, side, side)``."""
    padded = F.pad(images, (1, 1, 1, 1), value=-math.inf)
    rows = torch.maximum(torch.maximum(padded[:, :-2], padded[:, 1:-1]), padded[:, 2:])
    return torch.maximum(torch.maximum(rows[..., :-2], rows[..., 1:-1]), rows[..., 2:])
