"""The SVD of many 3x3 matrices, with both factors kept rotations."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.eigen import jacobi_eigen
from malca.ops.jit import as_array, kernel, subroutine, untraced
from malca.ops.threads import run_split
from malca.ops.vectors import Vector, cross, inner, parts, read, turned, vector


def proper_svd(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``U, S, V`` of finite ``(N, 3, 3)``, without gradients. The last of ``S`` takes the determinant's sign."""
    # The kernel squares the matrix, which only float32 input can afford.
    if not matrices.is_cpu or matrices.dtype != torch.float32:
        return proper_svd_torch(matrices.detach())
    return _proper_svd_numba(matrices)


@untraced
def _proper_svd_numba(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, s, v = (np.empty((len(matrices), *shape)) for shape in ((3, 3), (3,), (3, 3)))
    run_split(_decompose_all, len(matrices), as_array(matrices, torch.float64), u, s, v, grain=2000)
    return torch.from_numpy(u).float(), torch.from_numpy(s).float(), torch.from_numpy(v).float()


def proper_svd_torch(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, s, vh = torch.linalg.svd(matrices)
    u_signs, v_signs = (torch.nn.functional.pad(x.det().sign()[:, None], (2, 0), value=1) for x in (u, vh))
    return u * u_signs[:, None], s * u_signs * v_signs, vh.mT * v_signs[:, None]


@subroutine
def _unit(a: Vector, least: float, fallback: Vector) -> Vector:
    a = a if inner(a, a) > least * least else fallback
    return a / np.sqrt(inner(a, a))


@kernel
def _decompose_all(start: int, stop: int, matrices: np.ndarray, u: np.ndarray, s: np.ndarray, v: np.ndarray) -> None:
    for i in range(start, stop):
        decompose(matrices[i], u[i], s[i], v[i])


@subroutine
def decompose(m: np.ndarray, u: np.ndarray, s: np.ndarray, v: np.ndarray) -> None:
    """Fills ``u``, ``s`` and ``v`` for one matrix, as `proper_svd` returns them."""
    rows = read(m, 0, 0), read(m, 1, 0), read(m, 2, 0)
    x, y = vector(m[0, 0], m[1, 0], m[2, 0]), vector(m[0, 1], m[1, 1], m[2, 1])
    z = vector(m[0, 2], m[1, 2], m[2, 2])
    axes = jacobi_eigen(inner(x, x), inner(y, y), inner(z, z), inner(x, y), inner(x, z), inner(y, z))[1]
    v1, v2 = vector(*axes[2]), vector(*axes[1])
    v3 = cross(v1, v2)
    m1, m2, m3 = turned(rows, v1), turned(rows, v2), turned(rows, v3)
    u1 = _unit(m1, 0.0, v1)
    any_normal = cross(u1, vector(1, 0, 0) if abs(parts(u1)[0]) < 0.6 else vector(0, 1, 0))
    u3 = _unit(cross(u1, m2), 1e-8 * inner(u1, m1), any_normal)
    u2 = cross(u3, u1)
    s[0], s[1], s[2] = inner(u1, m1), inner(u2, m2), inner(u3, m3)
    for axis in range(3):
        u[axis, 0], u[axis, 1], u[axis, 2] = parts(u1)[axis], parts(u2)[axis], parts(u3)[axis]
        v[axis, 0], v[axis, 1], v[axis, 2] = parts(v1)[axis], parts(v2)[axis], parts(v3)[axis]
