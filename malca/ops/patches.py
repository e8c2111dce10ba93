"""The principal axes of many small neighbourhoods."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.eigen import jacobi_eigen, symmetric_eigen
from malca.ops.jit import as_array, kernel, untraced
from malca.ops.threads import run_split


def principal_axes(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each ``points[rows[i]]``, with ``rows`` ``(N, K)``: the mean ``(N, 3)``, the rising variances ``(N, 3)``,
    and their axes in rows ``(N, 3, 3)``."""
    return (_principal_axes_numba if points.is_cpu else principal_axes_torch)(points, rows)


def principal_axes_torch(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    means = points[rows].mean(1)
    offsets = points[rows] - means[:, None]
    variances, axes = symmetric_eigen(offsets.mT @ offsets / rows.shape[1])
    return means, variances.clamp(min=0), axes.mT


@untraced
def _principal_axes_numba(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    means, variances, axes = map(torch.from_numpy, principal_axes_array(as_array(points), as_array(rows, torch.long)))
    return means, variances, axes


def principal_axes_array(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`principal_axes` between two kernels, of float32 ``points`` and int64 ``rows``."""
    means, variances, axes = (np.empty((len(rows), *shape), np.float32) for shape in ((3,), (3,), (3, 3)))
    run_split(_decompose, len(rows), points, rows, means, variances, axes, grain=1000)
    return means, variances, axes


@kernel
def _decompose(
    start: int, stop: int, points: np.ndarray, rows: np.ndarray, means: np.ndarray, variances: np.ndarray,
    axes: np.ndarray,
) -> None:  # fmt: skip
    share = 1 / rows.shape[1]
    for i in range(start, stop):
        first = points[rows[i, 0]]
        x = y = z = xx = yy = zz = xy = xz = yz = 0.0
        for row in rows[i]:
            a, b, c = (
                np.float64(points[row, 0] - first[0]),
                np.float64(points[row, 1] - first[1]),
                np.float64(points[row, 2] - first[2]),
            )
            x, y, z = x + a * share, y + b * share, z + c * share
            xx, yy, zz, xy, xz, yz = xx + a * a, yy + b * b, zz + c * c, xy + a * b, xz + a * c, yz + b * c
        spread, (u, v, w) = jacobi_eigen(
            xx * share - x * x, yy * share - y * y, zz * share - z * z,
            xy * share - x * y, xz * share - x * z, yz * share - y * z,
        )  # fmt: skip
        means[i, 0], means[i, 1], means[i, 2] = first[0] + x, first[1] + y, first[2] + z
        for axis in range(3):
            variances[i, axis] = max(spread[axis], 0.0)
            axes[i, 0, axis], axes[i, 1, axis], axes[i, 2, axis] = u[axis], v[axis], w[axis]
