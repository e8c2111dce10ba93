"""What a sensor at a given position would have seen of a cloud. The images are arrays on the CPU."""

import math

import numpy as np
from torch import Tensor

from malca.ops.jit import as_array, kernel
from malca.ops.vectors import cross, direction, parts, read, vector, write

EMPTY = 1e9
_F = np.float32


class RangeImages:
    """The nearest range in each direction, from each of ``viewpoints`` ``(V, 3)``.

    The projection is azimuthal and equal-area, aimed at the cloud and zoomed to fit it, so one square image serves
    a narrow camera and a full sphere alike. Its border is left `EMPTY` and catches all that falls outside.

    Attributes:
        nearest: ``(V, side, side)``.
        pixels, ranges: ``(V, N)``, as `locate` gives them for the cloud's own points.
    """

    def __init__(self, points: Tensor, viewpoints: Tensor, side: int) -> None:
        columns, self.side = as_array(points.T), side
        self._frames, self.half_angles = _aim(as_array(viewpoints), columns.mean(1)[None]), np.zeros(len(viewpoints))
        self.pixels, self.ranges = _locate(columns, self._frames, self.half_angles, side)
        self.nearest = np.full((len(viewpoints), side, side), EMPTY, _F)
        _keep_nearest(self.pixels, self.ranges, self.nearest.reshape(-1, side * side))
        self.nearest[:, :: side - 1] = self.nearest[:, :, :: side - 1] = EMPTY

    def locate(self, points: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Flat pixels and ranges ``(V, N)`` of ``points`` ``(N, 3)``."""
        return _locate(as_array(points.T), self._frames, self.half_angles, self.side)


@kernel
def _aim(viewpoints: np.ndarray, center: np.ndarray) -> np.ndarray:
    """``(V, 12)``: each view's three axes, the last towards the ``center``, and its position."""
    frames = np.empty((len(viewpoints), 12), _F)
    for view in range(len(viewpoints)):
        axis = direction(read(center, 0, 0) - read(viewpoints, view, 0) + 1e-6)
        x, y, z = parts(axis * axis)
        least = 0 if x <= min(y, z) else 1 if y <= z else 2
        across = direction(cross(axis, vector(least == 0, least == 1, least == 2)))
        write(frames, view, 0, across)
        write(frames, view, 3, cross(axis, across))
        write(frames, view, 6, axis)
        write(frames, view, 9, read(viewpoints, view, 0))
    return frames


@kernel
def _locate(columns: np.ndarray, frames: np.ndarray, half_angles: np.ndarray, side: int) -> tuple:
    """A half angle of 0 is replaced by the one that fits these points."""
    count = columns.shape[1]
    pixels, ranges = np.empty((len(frames), count), np.int32), np.empty((len(frames), count), _F)
    us, vs = np.empty(count, _F), np.empty(count, _F)
    for view in range(len(frames)):
        ux, uy, uz, vx, vy, vz, wx, wy, wz, ox, oy, oz = frames[view]
        spread = _F(0)
        for i in range(count):
            x, y, z = columns[0, i] - ox, columns[1, i] - oy, columns[2, i] - oz
            distance = np.sqrt(x * x + y * y + z * z)
            scale = _F(1) / np.sqrt(max(distance * (distance + wx * x + wy * y + wz * z) * _F(0.5), _F(1e-9)))
            u, v = (ux * x + uy * y + uz * z) * scale, (vx * x + vy * y + vz * z) * scale
            us[i], vs[i], ranges[view, i] = u, v, distance
            spread += u * u + v * v
        if not half_angles[view]:
            half_angles[view] = min(max(1e-3, 2.1 * math.sqrt(spread / count)), 2.1)
        zoom, middle, last = _F(side / 2 / half_angles[view]), _F(side / 2), np.int32(side - 1)
        for i in range(count):
            u, v = us[i] * zoom + middle, vs[i] * zoom + middle
            u, v = (min(u, _F(last)) if u > 0 else _F(0)), (min(v, _F(last)) if v > 0 else _F(0))  # NaN too
            pixels[view, i] = np.int32(u) * side + np.int32(v)
    return pixels, ranges


@kernel
def _keep_nearest(pixels: np.ndarray, ranges: np.ndarray, nearest: np.ndarray) -> None:
    for view in range(len(pixels)):
        for i in range(pixels.shape[1]):
            pixel = np.uint32(pixels[view, i])
            nearest[view, pixel] = min(nearest[view, pixel], ranges[view, i])


def dilate(images: np.ndarray) -> np.ndarray:
    """The largest value of each 3x3 block of ``(V, side, side)``."""
    for axis in (1, 2):
        before, images = images.swapaxes(0, axis), images.copy()
        after = images.swapaxes(0, axis)
        np.maximum(after[1:], before[:-1], out=after[1:])
        np.maximum(after[:-1], before[1:], out=after[:-1])
    return images
