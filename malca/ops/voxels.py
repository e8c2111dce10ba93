"""Pooling points on a grid."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import as_array, exact_kernel, untraced
from malca.ops.sums import sum_by_label


@untraced
def voxel_pool(points: Tensor, size: float, origin: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Pool finite ``points`` ``(N, 3)`` in cubes of side ``size``, one of which has its corner at ``origin``.

    Returns the centroids ``(V, 3)`` less ``origin``, in float64 and in the order of their first points, and each
    point's cube ``(N,)`` as int32. The points are not copied.
    """
    origin = points.new_zeros(3, dtype=torch.float64) if origin is None else origin.double()
    if not points.is_cpu:
        return voxel_pool_torch(points, size, origin)
    dtype = torch.float64 if points.dtype == torch.float64 else torch.float32
    centroids, labels = _pool(as_array(points, dtype), float(size), as_array(origin, torch.float64))
    return torch.from_numpy(centroids), torch.from_numpy(labels)


def voxel_pool_torch(points: Tensor, size: float, origin: Tensor) -> tuple[Tensor, Tensor]:
    shifted = points.double() - origin
    _, labels, counts = (shifted * (1 / size)).floor().unique(dim=0, return_inverse=True, return_counts=True)
    rows = torch.arange(len(points), device=points.device)
    order = torch.empty_like(counts).scatter_reduce(0, labels, rows, "amin", include_self=False).argsort()
    sums = sum_by_label(shifted, labels, len(counts))
    return (sums / counts[:, None])[order], order.argsort()[labels].int()


@exact_kernel
def _find_slot(table: np.ndarray, cells: np.ndarray, x: int, y: int, z: int) -> int:
    slot = (((x * 73856093) ^ (y * 19349669) ^ (z * 83492791)) * 0x1E3779B97F4A7C15 >> 24) & (len(table) - 1)
    while True:
        cell = table[slot]
        if cell < 0 or (cells[cell, 0] == x and cells[cell, 1] == y and cells[cell, 2] == z):
            return slot
        slot = (slot + 1) & (len(table) - 1)


@exact_kernel
def _label(points: np.ndarray, size: float, origin: np.ndarray) -> tuple[np.ndarray, int]:
    labels = np.empty(len(points), np.int32)
    cells = np.empty((0, 3), np.int64)
    used, done, capacity, scale = 0, 0, 1024, 1 / size
    while capacity < min(len(points), 1 << 16):
        capacity *= 2
    while done < len(points):
        known, cells, table = cells, np.empty((capacity, 3), np.int64), np.full(4 * capacity, -1, np.int32)
        for cell in range(used):
            x, y, z = known[cell, 0], known[cell, 1], known[cell, 2]
            cells[cell, 0], cells[cell, 1], cells[cell, 2] = x, y, z
            table[_find_slot(table, cells, x, y, z)] = cell
        while done < len(points) and used < capacity:
            x = np.int64(np.floor((points[done, 0] - origin[0]) * scale))
            y = np.int64(np.floor((points[done, 1] - origin[1]) * scale))
            z = np.int64(np.floor((points[done, 2] - origin[2]) * scale))
            slot = _find_slot(table, cells, x, y, z)
            if table[slot] < 0:
                table[slot], cells[used, 0], cells[used, 1], cells[used, 2] = used, x, y, z
                used += 1
            labels[done] = table[slot]
            done += 1
        capacity *= 2
    return labels, used


@exact_kernel
def _pool(points: np.ndarray, size: float, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, used = _label(points, size, origin)
    sums, counts = np.zeros((used, 3)), np.zeros(used)
    for i in range(len(points)):
        counts[labels[i]] += 1
        for axis in range(3):
            sums[labels[i], axis] += points[i, axis] - origin[axis]
    for cell in range(used):
        for axis in range(3):
            sums[cell, axis] /= counts[cell]
    return sums, labels
