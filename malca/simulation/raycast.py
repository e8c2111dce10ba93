"""Rays from one origin against a triangle soup.

The rays are sorted onto the faces of a cube, and into cells on each face, so a triangle meets only the rays under it.
"""

import numpy as np

from malca.ops.jit import kernel, subroutine

_NEAR = 1e-4


def cast_rays(triangles: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances ``(R,)`` along unit ``directions`` ``(R, 3)``, and the hit rows of ``triangles`` ``(T, 3, 3)``.

    A miss has infinite distance and row -1.
    """
    distances, hits = np.full(len(directions), np.inf), np.full(len(directions), -1)
    axes = np.abs(directions).argmax(1)
    faces = 2 * axes + (directions[np.arange(len(axes)), axes] < 0)
    for face in np.flatnonzero(np.bincount(faces)):
        rays = np.flatnonzero(faces == face)
        axis, sign = face // 2, 1.0 - 2 * (face % 2)
        forward = directions[rays, axis] * sign
        u, v = directions[rays, (axis + 1) % 3] / forward, directions[rays, (axis + 2) % 3] / forward
        nearness, hits[rays] = _cast_face(triangles, origin, axis, sign, u, v)
        with np.errstate(divide="ignore"):
            distances[rays] = 1 / (nearness * forward)
    return distances, hits


@kernel
def _cast_face(
    triangles: np.ndarray, origin: np.ndarray, axis: int, sign: float, u: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and hits of the rays ``(u, v, 1)``."""
    side = int(np.sqrt(len(u) / 2)) + 1
    u_low, u_high, v_low, v_high = u.min(), u.max(), v.min(), v.max()
    u_scale, v_scale = side / (u_high - u_low + 1e-9), side / (v_high - v_low + 1e-9)
    first, following = np.full(side * side, -1), np.empty(len(u), np.int64)
    for ray in range(len(u)):
        cell = int((u[ray] - u_low) * u_scale) * side + int((v[ray] - v_low) * v_scale)
        following[ray], first[cell] = first[cell], ray
    nearness, hits, p = np.zeros(len(u)), np.full(len(u), -1), np.empty((3, 3))
    across, up = (axis + 1) % 3, (axis + 2) % 3
    for t in range(len(triangles)):
        for i in range(3):
            p[i, 0], p[i, 1] = triangles[t, i, across] - origin[across], triangles[t, i, up] - origin[up]
            p[i, 2] = (triangles[t, i, axis] - origin[axis]) * sign
        left, right, bottom, top = _bounds(p)
        if left > u_high or right < u_low or bottom > v_high or top < v_low:
            continue
        a, b, c = _cross(p, 1, 2), _cross(p, 2, 0), _cross(p, 0, 1)
        scale = 1 / (a[0] * p[0, 0] + a[1] * p[0, 1] + a[2] * p[0, 2])
        if not np.isfinite(scale):
            continue
        for column in range(int((max(left, u_low) - u_low) * u_scale), int((min(right, u_high) - u_low) * u_scale) + 1):
            for row in range(
                int((max(bottom, v_low) - v_low) * v_scale), int((min(top, v_high) - v_low) * v_scale) + 1
            ):
                ray = first[column * side + row]
                while ray >= 0:
                    x, y = u[ray], v[ray]
                    wa, wb = (a[0] * x + a[1] * y + a[2]) * scale, (b[0] * x + b[1] * y + b[2]) * scale
                    wc = (c[0] * x + c[1] * y + c[2]) * scale
                    if min(wa, wb, wc) >= -1e-12 and wa + wb + wc > nearness[ray]:
                        nearness[ray], hits[ray] = wa + wb + wc, t
                    ray = following[ray]
    return nearness, hits


@subroutine
def _cross(p: np.ndarray, i: int, j: int) -> tuple[float, float, float]:
    return (
        p[i, 1] * p[j, 2] - p[i, 2] * p[j, 1],
        p[i, 2] * p[j, 0] - p[i, 0] * p[j, 2],
        p[i, 0] * p[j, 1] - p[i, 1] * p[j, 0],
    )


@subroutine
def _bounds(p: np.ndarray) -> tuple[float, float, float, float]:
    """The box around the image of the part of a triangle that lies ahead."""
    left, right, bottom, top = np.inf, -np.inf, np.inf, -np.inf
    for i in range(3):
        j = (i + 1) % 3
        if p[i, 2] >= _NEAR:
            x, y = p[i, 0] / p[i, 2], p[i, 1] / p[i, 2]
            left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
        if (p[i, 2] >= _NEAR) != (p[j, 2] >= _NEAR):
            share = (_NEAR - p[i, 2]) / (p[j, 2] - p[i, 2])
            x, y = (p[i, 0] + share * (p[j, 0] - p[i, 0])) / _NEAR, (p[i, 1] + share * (p[j, 1] - p[i, 1])) / _NEAR
            left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
    return left, right, bottom, top
