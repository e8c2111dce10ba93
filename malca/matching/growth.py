"""Growing a pose from each seed: a fit to its best partners, then two to the matches that the last fit explains."""

import numpy as np

from malca.ops.jit import kernel, subroutine
from malca.ops.svd import decompose
from malca.ops.threads import run_split
from malca.ops.vectors import inner, parts, read, vector, write

_PARTNERS = 20
_FLATTEST = 4e-6  # the two lesser singular values over the greatest, below which the matches lie on a line
_F = np.float32


def grow_poses(
    counts: np.ndarray, ends: np.ndarray, levelling: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Poses ``(H, 4, 4)``, and their support ``(H,)`` within ``radius``.

    ``counts`` ``(H, K)`` rank each seed's partners, ``ends`` ``(7, K)`` are the matches' two places and their weights,
    and ``levelling`` ``(3, 3)`` is added to each fit's covariance.
    """
    poses, support = np.tile(np.eye(4, dtype=_F), (len(counts), 1, 1)), np.empty(len(counts), _F)
    run_split(_grow, len(counts), counts, ends, levelling, radius, poses, support, grain=60)
    return poses, support


@kernel
def _grow(
    start: int, stop: int, counts: np.ndarray, ends: np.ndarray, levelling: np.ndarray, radius: float,
    poses: np.ndarray, support: np.ndarray,
) -> None:  # fmt: skip
    shares = np.empty(ends.shape[1], _F)
    for seed in range(start, stop):
        _keep_best(counts[seed], shares)
        for fit in range(3):
            _fit(shares, ends, levelling, fit == 0, poses[seed])
            support[seed] = _weigh_inliers(poses[seed], ends, radius if fit else 1.5 * radius, shares)


@subroutine
def _keep_best(counts: np.ndarray, shares: np.ndarray) -> None:
    """Of equal counts, the more confident match's."""
    best, rows = np.zeros(_PARTNERS, _F), np.zeros(_PARTNERS, np.int64)
    for k in range(len(counts)):
        shares[k], slot = 0, _PARTNERS - 1
        if counts[k] > best[slot]:
            while slot > 0 and counts[k] > best[slot - 1]:
                best[slot], rows[slot] = best[slot - 1], rows[slot - 1]
                slot -= 1
            best[slot], rows[slot] = counts[k], k
    for slot in range(_PARTNERS):
        shares[rows[slot]] += best[slot]


@subroutine
def _fit(shares: np.ndarray, ends: np.ndarray, levelling: np.ndarray, first: bool, pose: np.ndarray) -> None:
    """Matches that leave a turn free do not replace an earlier ``pose``."""
    own = other = by_x = by_y = by_z = vector(0, 0, 0)
    total = 1e-9
    for k in range(len(shares)):
        if shares[k] > 0:
            p, q = vector(ends[0, k], ends[1, k], ends[2, k]), shares[k] * vector(ends[3, k], ends[4, k], ends[5, k])
            x, y, z = parts(q)
            own, other, total = own + shares[k] * p, other + q, total + shares[k]
            by_x, by_y, by_z = by_x + x * p, by_y + y * p, by_z + z * p
    own, means, work = own / total, parts(other / total), np.empty((4, 3, 3))
    covariance, u, v, s = work[0], work[1], work[2], work[3, 0]
    for axis, sums in enumerate((by_x, by_y, by_z)):
        write(covariance, axis, 0, sums / total - means[axis] * own + read(levelling, axis, 0))
    decompose(covariance, u, s, v)
    if first or s[1] + s[2] > _FLATTEST * s[0]:
        for axis in range(3):
            for column in range(3):
                turn = inner(read(u, axis, 0), read(v, column, 0))
                pose[axis, column] = turn if s[0] > 1e-6 else pose[axis, column]
            pose[axis, 3] = means[axis] - inner(read(pose, axis, 0), own)


@subroutine
def _weigh_inliers(pose: np.ndarray, ends: np.ndarray, radius: float, shares: np.ndarray) -> np.float32:
    """Each match's weight, falling to 0 at ``radius``; and their sum."""
    total, falloff = _F(0), _F(1 / (radius * radius))
    a, b, c, d = pose[0, 0], pose[0, 1], pose[0, 2], pose[0, 3]
    e, f, g, h = pose[1, 0], pose[1, 1], pose[1, 2], pose[1, 3]
    i, j, m, n = pose[2, 0], pose[2, 1], pose[2, 2], pose[2, 3]
    for k in range(len(shares)):
        x, y, z = ends[0, k], ends[1, k], ends[2, k]
        dx = a * x + b * y + c * z + d - ends[3, k]
        dy = e * x + f * y + g * z + h - ends[4, k]
        dz = i * x + j * y + m * z + n - ends[5, k]
        share = max(_F(1) - falloff * (dx * dx + dy * dy + dz * dz), _F(0)) * ends[6, k]
        shares[k] = share
        total += share
    return total
