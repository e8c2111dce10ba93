"""Partial views of a mesh sequence, with the true flow between them."""

from itertools import combinations

import numpy as np
from numpy.random import Generator

from malca.simulation.bodies import MeshSequence, make_body
from malca.simulation.posed import PosedScan, true_places
from malca.simulation.raycast import cast_rays
from malca.simulation.surveys import UNSEEN_STREAM, overlap_of

_DIAGONAL, _LEAST_POINTS, _MOST_POINTS = 2.3, 600, 20_000


def view_sequence(rng: Generator, sequence: MeshSequence, spread: float | None = None) -> list[PosedScan]:
    """One depth view of each frame, in its camera's frame and with flows to the later ones.

    The shape is scaled to about 2.3 across. The cameras' azimuths scatter by ``spread`` radians.
    """
    u, (vertices, faces) = rng.uniform, sequence
    vertices = vertices * (_DIAGONAL / np.median(np.linalg.norm(np.ptp(vertices, axis=1), axis=-1)))
    side, spread = u(0, 2 * np.pi), u(0.4, 1.2) if spread is None else spread
    pixel, noise, share, scans = u(0.0022, 0.0042), max(0, u(-0.004, 0.003)), min(1, u(0.5, 1.5)), []
    for number, frame in enumerate(vertices):
        for _ in range(20):
            pose = _camera(frame, rng.normal(side, spread), rng.normal(0.2, 0.3 * min(1, 2 * spread)), u(2.2, 3))
            triangles = ((frame - pose[:3, 3]) @ pose[:3, :3])[faces]
            points, hits = _render(triangles, pixel)
            if len(points) >= _LEAST_POINTS:
                break
        else:
            raise ValueError(f"frame {number} of the mesh sequence has almost no surface to see")
        kept = rng.random(len(points)) < min(share, _MOST_POINTS / len(points))
        points, hits = points[kept], hits[kept]
        corners = _barycentric(triangles[hits], points)
        shifts = ((vertices[later] - frame) @ pose[:3, :3] for later in range(number + 1, len(vertices)))
        flows = {j: (corners[:, None] @ shift[faces[hits]])[:, 0] for j, shift in enumerate(shifts, number + 1)}
        points = points * (1 + noise * rng.standard_normal((len(points), 1)) / points[:, 2:])
        scans.append(PosedScan(points, pose, np.zeros(3), flows))
    return scans


def simulate_body_survey(rng: Generator, kind: str | None = None, count: int = 8) -> list[PosedScan]:
    """``count`` views of a new body, each in another pose."""
    return view_sequence(rng, make_body(rng, count, kind))


def simulate_deforming_pair(
    seed: int = 0, kind: str = "quadruped", overlap: float = 0.75
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two views ``(N, 3)`` of a ``biped``, ``quadruped`` or ``sheet`` in different poses, and the first's true places.

    No seed gives a body that the shipped weights have seen.
    """
    scans = simulate_body_survey(np.random.default_rng([seed, UNSEEN_STREAM]), kind, 6)
    pairs = ((scans[i].points, scans[j].points, true_places(scans, i, j)) for i, j in combinations(range(6), 2))
    return min(pairs, key=lambda pair: abs(overlap_of(pair[2], pair[1], 0.02) - overlap))


def _camera(vertices: np.ndarray, azimuth: float, elevation: float, distance: float) -> np.ndarray:
    """From the camera's frame (x right, y down, z forward) to the scene's."""
    forward = -np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right, pose = np.array([-np.sin(azimuth), np.cos(azimuth), 0]), np.eye(4)
    center = (vertices.min(0) + vertices.max(0)) / 2
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, center - distance * forward])
    return pose


def _render(triangles: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray]:
    image = (triangles[..., :2] / triangles[..., 2:].clip(0.1)).reshape(-1, 2).clip(-1, 1)
    x, y = np.meshgrid(*(np.arange(side.min(), side.max() + pixel, pixel) for side in image.T))
    directions = np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)]) / np.sqrt(1 + x**2 + y**2).reshape(-1, 1)
    distances, hits = cast_rays(triangles, np.zeros(3), directions)
    return directions[hits >= 0] * distances[hits >= 0, None], hits[hits >= 0]


def _barycentric(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    arms = triangles - points[:, None]
    areas = np.linalg.norm(np.cross(np.roll(arms, 1, 1), np.roll(arms, 2, 1)), axis=-1) + 1e-30
    return areas / areas.sum(1, keepdims=True)
