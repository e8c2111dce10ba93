"""Rotation-invariant descriptions of the edges from points to their neighbours."""

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import as_array, kernel, untraced
from malca.ops.threads import run_split

EDGE_CHANNELS = 12
_LONGEST = 2.0
_SIDE_GAIN, _AGREEMENT_GAIN = 12.0, 4.0


def describe_edges(centers: Tensor, supports: Tensor, rows: Tensor, radius: float) -> tuple[Tensor, Tensor, Tensor]:
    """Describe the edges from ``centers`` ``(N, 7)`` to ``supports[rows]``, with ``rows`` ``(N, K)``.

    A point is its position, its normal, and its facing: +1 if the normal points at the sensor, -1 if away, 0 if that
    is unknown. Returns

    - invariants ``(N, K, 12)``. None depends on the normals' signs, and the last four are 0 without a facing;
    - offsets ``(N, K, 3)`` in units of ``radius``, shortened to at most 2;
    - the centres' normals ``(N, 3)`` turned to the side on which the neighbours lie, fading to 0 on a plane.
    """
    return (_describe_edges_numba if centers.is_cpu else describe_edges_torch)(centers, supports, rows, radius)


@untraced
def _describe_edges_numba(
    centers: Tensor, supports: Tensor, rows: Tensor, radius: float
) -> tuple[Tensor, Tensor, Tensor]:
    invariants, offsets, inward = (
        torch.empty(shape, dtype=torch.float32)
        for shape in ((*rows.shape, EDGE_CHANNELS), (*rows.shape, 3), (len(rows), 3))
    )
    inputs = as_array(centers), as_array(supports), as_array(rows, torch.int32), np.float32(1 / radius)
    run_split(_describe, len(rows), *inputs, invariants.numpy(), offsets.numpy(), inward.numpy(), grain=2000)
    return invariants, offsets, inward


def describe_edges_torch(
    centers: Tensor, supports: Tensor, rows: Tensor, radius: float
) -> tuple[Tensor, Tensor, Tensor]:
    position, n, own_facing = centers[:, None].split([3, 3, 1], -1)
    other, m, facing = supports[rows].split([3, 3, 1], -1)
    d = (other - position) / radius
    d = d * (_LONGEST / d.norm(dim=-1, keepdim=True).clamp(min=_LONGEST))
    h, g, c, x = ((a * b).sum(-1, keepdim=True) for a, b in ((d, n), (d, m), (n, m), (torch.linalg.cross(n, m), d)))
    side = torch.nn.functional.hardtanh(_SIDE_GAIN * h.mean(1, keepdim=True))
    agree = torch.nn.functional.hardtanh(_AGREEMENT_GAIN * c)
    both = own_facing * facing
    free = d.norm(dim=-1, keepdim=True), h.abs(), g.abs(), c.abs(), x * agree, h * side, g * side * agree
    signed = h * own_facing, g * facing, c * both, x * both
    return torch.cat([*free, m.square().sum(-1, keepdim=True), *signed], -1), d, (n * side)[:, 0]


@kernel
def _describe(
    start: int, stop: int, centers: np.ndarray, supports: np.ndarray, rows: np.ndarray, scale: float,
    out: np.ndarray, offsets: np.ndarray, inward: np.ndarray,
) -> None:  # fmt: skip
    one, count = np.float32(1), rows.shape[1]
    for i in range(start, stop):
        nx, ny, nz, own_facing = centers[i, 3], centers[i, 4], centers[i, 5], centers[i, 6]
        height = np.float32(0)
        for k in range(count):
            j = np.uint32(rows[i, k])
            dx, dy, dz = supports[j, 0] - centers[i, 0], supports[j, 1] - centers[i, 1], supports[j, 2] - centers[i, 2]
            length = np.sqrt(dx * dx + dy * dy + dz * dz)
            shrink = min(scale, np.float32(_LONGEST) / length)
            offsets[i, k, 0], offsets[i, k, 1], offsets[i, k, 2] = dx * shrink, dy * shrink, dz * shrink
            out[i, k, 0] = length * shrink
            height += (dx * nx + dy * ny + dz * nz) * shrink
        side = min(one, max(-one, np.float32(_SIDE_GAIN / count) * height))
        inward[i, 0], inward[i, 1], inward[i, 2] = nx * side, ny * side, nz * side
        for k in range(count):
            j = np.uint32(rows[i, k])
            dx, dy, dz = offsets[i, k, 0], offsets[i, k, 1], offsets[i, k, 2]
            mx, my, mz, facing = supports[j, 3], supports[j, 4], supports[j, 5], supports[j, 6]
            h, g, c = dx * nx + dy * ny + dz * nz, dx * mx + dy * my + dz * mz, nx * mx + ny * my + nz * mz
            x = (ny * mz - nz * my) * dx + (nz * mx - nx * mz) * dy + (nx * my - ny * mx) * dz
            agree = min(one, max(-one, np.float32(_AGREEMENT_GAIN) * c))
            both = own_facing * facing
            out[i, k, 1], out[i, k, 2], out[i, k, 3] = abs(h), abs(g), abs(c)
            out[i, k, 4], out[i, k, 5], out[i, k, 6] = x * agree, h * side, g * side * agree
            out[i, k, 7] = mx * mx + my * my + mz * mz
            out[i, k, 8], out[i, k, 9], out[i, k, 10], out[i, k, 11] = h * own_facing, g * facing, c * both, x * both
