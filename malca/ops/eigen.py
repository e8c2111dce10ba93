"""Eigenvectors of many small symmetric matrices."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.threads import run_split

_TORCH_CHUNK = 2048


@untraced
def symmetric_eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """``torch.linalg.eigh`` for ``(N, 3, 3)``, without gradients: rising values, and vectors in columns."""
    if not matrices.is_cpu:
        return symmetric_eigen_torch(matrices.detach())
    values, vectors = np.empty((len(matrices), 3)), np.empty((len(matrices), 3, 3))
    run_split(_jacobi, len(matrices), as_array(matrices, torch.float64), values, vectors, grain=2000)
    return torch.from_numpy(values).to(matrices.dtype), torch.from_numpy(vectors).to(matrices.dtype)


def symmetric_eigen_torch(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """In chunks: cuSOLVER's workspace grows with the batch, and it refuses one of some 32,000 matrices."""
    values, vectors = zip(*map(torch.linalg.eigh, matrices.split(_TORCH_CHUNK)), strict=True)
    return torch.cat(values), torch.cat(vectors)


@subroutine
def _rotate(pp: float, qq: float, pq: float, rp: float, rq: float, u: tuple, v: tuple) -> tuple:
    """The Jacobi rotation that clears entry (p, q), applied to the other entries and to vectors p and q."""
    half = (qq - pp) / 2
    t = pq / (half + np.copysign(np.sqrt(half * half + pq * pq) + 1e-150, half))
    c = 1 / np.sqrt(1 + t * t)
    s = t * c
    new_u = c * u[0] - s * v[0], c * u[1] - s * v[1], c * u[2] - s * v[2]
    new_v = s * u[0] + c * v[0], s * u[1] + c * v[1], s * u[2] + c * v[2]
    return pp - t * pq, qq + t * pq, 0.0, c * rp - s * rq, s * rp + c * rq, new_u, new_v


@subroutine
def jacobi_eigen(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[tuple, tuple]:
    """Rising eigenvalues, and their vectors."""
    u, v, w = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    for _ in range(8):
        if abs(xy) + abs(xz) + abs(yz) <= 1e-14 * (abs(xx) + abs(yy) + abs(zz)):
            break
        xx, yy, xy, xz, yz, u, v = _rotate(xx, yy, xy, xz, yz, u, v)
        xx, zz, xz, xy, yz, u, w = _rotate(xx, zz, xz, xy, yz, u, w)
        yy, zz, yz, xy, xz, v, w = _rotate(yy, zz, yz, xy, xz, v, w)
    if xx > yy:
        xx, yy, u, v = yy, xx, v, u
    if yy > zz:
        yy, zz, v, w = zz, yy, w, v
    if xx > yy:
        xx, yy, u, v = yy, xx, v, u
    return (xx, yy, zz), (u, v, w)


@kernel
def _jacobi(start: int, stop: int, m: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> None:
    for i in range(start, stop):
        spread, (u, v, w) = jacobi_eigen(m[i, 0, 0], m[i, 1, 1], m[i, 2, 2], m[i, 1, 0], m[i, 2, 0], m[i, 2, 1])
        for axis in range(3):
            values[i, axis] = spread[axis]
            vectors[i, axis, 0], vectors[i, axis, 1], vectors[i, axis, 2] = u[axis], v[axis], w[axis]
