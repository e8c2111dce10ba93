"""The SVD of many 3x3 matrices, with both factors kept rotations."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.eigen import jacobi_eigen
from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.threads import run_split


def proper_svd(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``U, S, V`` of finite ``(N, 3, 3)``, without gradients. The last of ``S`` takes the determinant's sign."""
    # The kernel squares the matrix, which only float32 input can afford.
    if not matrices.is_cpu or matrices.dtype != torch.float32:
        return proper_svd_torch(matrices.detach())
    return _proper_svd_numba(matrices)


@untraced
def _proper_svd_numba(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, s, v = (np.empty((len(matrices), *shape)) for shape in ((3, 3), (3,), (3, 3)))
    run_split(decompose, len(matrices), as_array(matrices, torch.float64), u, s, v, grain=2000)
    return torch.from_numpy(u).float(), torch.from_numpy(s).float(), torch.from_numpy(v).float()


def proper_svd_torch(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, s, vh = torch.linalg.svd(matrices)
    u_signs, v_signs = (torch.nn.functional.pad(x.det().sign()[:, None], (2, 0), value=1) for x in (u, vh))
    return u * u_signs[:, None], s * u_signs * v_signs, vh.mT * v_signs[:, None]


@subroutine
def _dot(a: tuple, b: tuple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@subroutine
def _cross(a: tuple, b: tuple) -> tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@subroutine
def _unit(a: tuple, least: float, fallback: tuple) -> tuple:
    a = a if _dot(a, a) > least * least else fallback
    scale = 1 / np.sqrt(_dot(a, a))
    return a[0] * scale, a[1] * scale, a[2] * scale


@kernel
def decompose(start: int, stop: int, matrices: np.ndarray, u: np.ndarray, s: np.ndarray, v: np.ndarray) -> None:
    for i in range(start, stop):
        m = matrices[i]
        x, y, z = (m[0, 0], m[1, 0], m[2, 0]), (m[0, 1], m[1, 1], m[2, 1]), (m[0, 2], m[1, 2], m[2, 2])
        rows = (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2])
        _, (_, v2, v1) = jacobi_eigen(_dot(x, x), _dot(y, y), _dot(z, z), _dot(x, y), _dot(x, z), _dot(y, z))
        v3 = _cross(v1, v2)
        m1 = _dot(rows[0], v1), _dot(rows[1], v1), _dot(rows[2], v1)
        m2 = _dot(rows[0], v2), _dot(rows[1], v2), _dot(rows[2], v2)
        m3 = _dot(rows[0], v3), _dot(rows[1], v3), _dot(rows[2], v3)
        u1 = _unit(m1, 0.0, v1)
        any_normal = _cross(u1, (1.0, 0.0, 0.0) if abs(u1[0]) < 0.6 else (0.0, 1.0, 0.0))
        u3 = _unit(_cross(u1, m2), 1e-8 * _dot(u1, m1), any_normal)
        u2 = _cross(u3, u1)
        s[i, 0], s[i, 1], s[i, 2] = _dot(u1, m1), _dot(u2, m2), _dot(u3, m3)
        for axis in range(3):
            u[i, axis, 0], u[i, axis, 1], u[i, axis, 2] = u1[axis], u2[axis], u3[axis]
            v[i, axis, 0], v[i, axis, 1], v[i, axis, 2] = v1[axis], v2[axis], v3[axis]
