"""Depth cameras, spinning lidars and laser scanners, with their faults. Points come back in the scene's frame."""

from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool
from malca.simulation.raycast import cast_rays
from malca.simulation.shapes import Mesh, waves


class Scanner:
    """Scans one scene."""

    def __init__(self, rng: Generator, mesh: Mesh) -> None:
        self.rng, self.mesh = rng, np.ascontiguousarray(mesh)

    @cached_property
    def normals(self) -> np.ndarray:
        normals = np.cross(self.mesh[:, 1] - self.mesh[:, 0], self.mesh[:, 2] - self.mesh[:, 0])
        return normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30)

    def depth_view(
        self, eye: np.ndarray, yaw: float, pitch: float, field: float, far: float, noise: float, columns: int = 150
    ) -> np.ndarray:
        """One 4:3 frame. ``field`` is its width in radians, and the ``noise`` at 1 m grows with the square of depth."""
        half = np.tan(field / 2)
        y, z = np.meshgrid(np.linspace(-half, half, columns), np.linspace(-half, half, columns * 3 // 4) * 0.75)
        forward = 1 / np.sqrt(1 + y.ravel() ** 2 + z.ravel() ** 2)
        turn = Rotation.from_euler("ZYX", [yaw, -pitch, self.rng.normal(0, 0.06)]).as_matrix()
        directions = (np.column_stack([np.ones(y.size), y.ravel(), z.ravel()]) * forward[:, None]) @ turn.T
        distances = self._ranges(eye, directions, grazing=self.rng.uniform(0.1, 0.35))
        kept = (distances * forward < far) & (distances * forward > 0.12 * far)
        distances = distances[kept] + noise * distances[kept] ** 2 * self.rng.standard_normal(kept.sum())
        return eye + directions[kept] * distances[:, None]

    def fused_views(
        self, eye: np.ndarray, yaw: float, pitch: float, field: float, far: float, spacing: float
    ) -> np.ndarray:
        """A short hand-held sweep, fused: evenly spaced, with round edges, gentle bends and holes."""
        rng, u = self.rng, self.rng.uniform
        sweep, drift, noise = rng.normal(0, (0.3, 0.15)), rng.normal(0, (0.15, 0.15, 0.05)), u(0.0003, 0.002)
        views = [
            self.depth_view(eye + share * drift, yaw + share * sweep[0], pitch + share * sweep[1], field, far, noise)
            for share in ((0,) if rng.random() < 0.1 else (0, 0.5, 1))
        ]
        points = thin(rng, np.concatenate(views), spacing)
        if len(points) > 12:
            cloud = torch.from_numpy(points)
            _, found = NeighborIndex(cloud).query(cloud, int(rng.integers(1, 10)), 2.5 * spacing)
            rows = torch.where(found < 0, found[:, :1], found).numpy()
            points = points + u(0.5, 1) * (np.einsum("nkd->nd", points[rows]) / rows.shape[1] - points)
        rays = points - eye
        distances = np.linalg.norm(rays, axis=-1)
        bend = u(0.0005, 0.003) * waves(rng, points, u(0.1, 0.4), 8) + u(0, 0.005) * waves(rng, points, u(0.8, 3))
        points = points + rays * (bend * np.sqrt(distances / 2))[:, None]
        return points[waves(rng, points, u(0.3, 1.2), 8) < u(1.2, 3)]

    def sweep(
        self, eye: np.ndarray, low: float, high: float, rings: int, columns: int, far: float, noise: float
    ) -> np.ndarray:
        """A full turn of ``rings`` beams between two elevations: a spinning lidar or a laser scanner."""
        rng = self.rng
        grid = np.meshgrid(np.linspace(0, 2 * np.pi, columns, endpoint=False), np.linspace(low, high, rings))
        azimuth, elevation = grid[0].ravel() + rng.uniform(0, 1), grid[1].ravel()
        directions = np.column_stack(
            [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        )
        directions = directions @ Rotation.from_rotvec(rng.normal(0, 0.025, 3)).as_matrix().T
        distances = self._ranges(eye, directions, grazing=rng.uniform(0.01, 0.08))
        kept = (distances < far) & (rng.random(len(distances)) > rng.uniform(0, 0.15))
        return eye + directions[kept] * (distances[kept] + noise * rng.standard_normal(kept.sum()))[:, None]

    def plane_sweep(self, eye: np.ndarray, field: float, beams: int, far: float, noise: float) -> np.ndarray:
        """A two-dimensional lidar: one level fan, ``field`` radians wide."""
        azimuth = self.rng.uniform(0, 2 * np.pi) + np.linspace(0, field, beams, endpoint=False)
        return self.shoot(eye, np.column_stack([np.cos(azimuth), np.sin(azimuth), 0 * azimuth]), far, noise)

    def shoot(self, eye: np.ndarray, rays: np.ndarray, far: float, noise: float) -> np.ndarray:
        """What ``rays`` ``(R, 3)`` of any length hit."""
        directions = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        distances = cast_rays(self.mesh, eye, directions)[0]
        kept = distances < far
        return eye + directions[kept] * self.rng.normal(distances[kept], noise)[:, None]

    def _ranges(self, eye: np.ndarray, directions: np.ndarray, grazing: float) -> np.ndarray:
        distances, hits = cast_rays(self.mesh, eye, directions)
        return np.where(np.abs(np.einsum("nd,nd->n", self.normals[hits], directions)) > grazing, distances, np.inf)


def thin(rng: Generator, points: np.ndarray, spacing: float) -> np.ndarray:
    """Pool on a randomly turned grid."""
    turn = Rotation.random(rng=rng).as_matrix()
    return voxel_pool(torch.from_numpy(points @ turn), spacing)[0].numpy() @ turn.T
