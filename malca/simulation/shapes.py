"""Triangle soups ``(T, 3, 3)`` of simple shapes. Solids stand on z = 0, centred on the z axis."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.random import Generator

Mesh = np.ndarray
Triple = Sequence[float] | np.ndarray


def join(parts: Sequence[Mesh]) -> Mesh:
    return np.concatenate(parts) if len(parts) else np.empty((0, 3, 3))


def place(mesh: Mesh, at: Triple = (0, 0, 0), yaw: float = 0.0, tilt: float = 0.0) -> Mesh:
    """Tilt about x, turn about z, and move."""
    if yaw or tilt:
        c, s, ct, st = np.cos(yaw), np.sin(yaw), np.cos(tilt), np.sin(tilt)
        mesh = (mesh.reshape(-1, 3) @ np.array([[c, s, 0], [-s * ct, c * ct, st], [s * st, -c * st, ct]])).reshape(
            mesh.shape
        )
    return mesh + at


def waves(rng: Generator, points: np.ndarray, wavelength: float, count: int = 4) -> np.ndarray:
    """A smooth random field of about unit size, at ``points`` ``(..., D)``."""
    frequencies = rng.normal(size=(points.shape[-1], count)) * (3.6 / wavelength)
    phases = (points @ frequencies + rng.uniform(0, 2 * np.pi, count)).astype(np.float32)
    return np.sin(phases) @ np.full(count, np.sqrt(2 / count))


def surface(grid: np.ndarray) -> Mesh:
    """The triangles between a grid of vertices ``(A, B, 3)``."""
    return grid.reshape(-1, 3)[grid_faces(*grid.shape[:2])]


@cache
def grid_faces(rows: int, columns: int) -> np.ndarray:
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return (corners + np.array([[0, 1, columns], [1, columns + 1, columns]])).reshape(-1, 3)


def lathe(radii: Triple, heights: Triple, sides: int = 12) -> Mesh:
    """A closed solid of revolution."""
    angles = (np.arange(sides + 1) + 0.5) * (2 * np.pi / sides)
    radius, height = np.array([0, *radii, 0])[:, None], np.array([heights[0], *heights, heights[-1]])[:, None]
    return surface(np.stack([radius * np.cos(angles), radius * np.sin(angles), height + 0 * angles], -1))


@cache
def _unit_prism(sides: int) -> Mesh:
    mesh = lathe((1, 1), (0, 1), sides)
    return mesh[np.linalg.norm(np.cross(mesh[:, 1] - mesh[:, 0], mesh[:, 2] - mesh[:, 0]), axis=-1) > 1e-9]


def box(size: Triple, at: Triple = (0, 0, 0), yaw: float = 0.0, tilt: float = 0.0) -> Mesh:
    return place(_unit_prism(4) * (size[0] * 0.5**0.5, size[1] * 0.5**0.5, size[2]), at, yaw, tilt)


def cylinder(radius: float, height: float, at: Triple = (0, 0, 0), yaw: float = 0.0, tilt: float = 0.0) -> Mesh:
    return place(_unit_prism(14 if radius > 0.06 else 6) * (radius, radius, height), at, yaw, tilt)


@cache
def _sphere(rings: int) -> np.ndarray:
    latitude, longitude = np.meshgrid(
        np.linspace(-0.5, 0.5, rings + 1) * np.pi, np.linspace(0, 2 * np.pi, 2 * rings + 1)
    )
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1)


def blob(rng: Generator, size: Triple, squareness: float = 2.0, dents: float = 0.0, rings: int = 8) -> Mesh:
    """A superellipsoid: round at a ``squareness`` of 2, a cushion at 4, nearly a box at 10."""
    directions = _sphere(rings)
    radii = (np.abs(directions) ** squareness).sum(-1) ** (-1 / squareness)
    if dents:
        radii = radii * (1 + dents * waves(rng, directions, 12 / rings, 6))
    return surface((directions * radii[..., None] + (0, 0, 1)) * (np.asarray(size) / 2))


def sheet(rng: Generator, width: float, depth: float, bumps: float, wavelength: float, cells: int = 16) -> Mesh:
    """A level sheet with smooth bumps."""
    xy = np.stack(np.meshgrid(*(np.linspace(-side / 2, side / 2, cells + 1) for side in (width, depth))), -1)
    return surface(np.dstack([xy, bumps * waves(rng, xy, wavelength, 6)]))


def foliage(rng: Generator, size: Triple, leaf: float, count: int) -> Mesh:
    """Loose leaves in the outer part of an ellipsoid."""
    centers = rng.normal(size=(count, 1, 3))
    centers *= rng.uniform(0.5, 1, (count, 1, 1)) / np.linalg.norm(centers, axis=-1, keepdims=True)
    centers *= 1 + 0.2 * waves(rng, centers, 1.5)[..., None]
    return (centers + np.array([0, 0, 1])) * (np.asarray(size) / 2) + rng.normal(size=(count, 3, 3)) * leaf / 2
