"""What a transform or a warp does to places, vectors, normals and orientations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from malca.io.blocks import row_blocks

# From float64 points (N, 3) to their new places (N, 3) and the Jacobians there, (N, 3, 3) or (1, 3, 3).
Motion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Affine:
    matrix: np.ndarray  # (4, 4)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(invalid="ignore"):  # Infinite rows become NaN rows.
            return points @ self.matrix[:3, :3].T + self.matrix[:3, 3], self.matrix[None, :3, :3]


def carry(jacobians: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Differences of places (N, 3), such as velocities, after the linear maps."""
    with np.errstate(invalid="ignore"):
        return vectors @ jacobians[0].T if len(jacobians) == 1 else np.einsum("nij,nj->ni", jacobians, vectors)


def turn(jacobians: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Like `carry`, but each stays as long as it was."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        turned = carry(jacobians, directions.astype(np.float64))
        before, after = (np.sqrt(np.einsum("ni,ni->n", v, v, dtype=np.float64))[:, None] for v in (directions, turned))
        return np.where(after > 0, turned * (before / after), directions)


def turn_normals(jacobians: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Normals stay at right angles to the surface, so they follow the inverse transpose."""
    cofactors = np.cross(np.roll(jacobians, -1, 1), np.roll(jacobians, -2, 1))
    is_mirror = np.einsum("ni,ni->n", cofactors[:, 0], jacobians[:, 0]) < 0
    return turn(np.where(is_mirror[:, None, None], -cofactors, cofactors), normals)


def move_normals(motion: Motion, places: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The normals (N, 3) of the surface at `places` (N, 3), after the motion."""
    turned = np.empty_like(normals)
    for rows in row_blocks(normals):
        turned[rows] = turn_normals(motion(places[rows].astype(np.float64))[1], normals[rows])
    return turned


def nearest_rotations(jacobians: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(np.where(np.isfinite(jacobians), jacobians, np.eye(3)))
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right


def move_pose(motion: Motion, pose: np.ndarray) -> np.ndarray:
    """A sensor's rigid 4x4 pose after the motion."""
    places, jacobians = motion(pose[None, :3, 3])
    return pose_of(nearest_rotations(jacobians)[0] @ pose[:3, :3], places[0])


def pose_of(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, position
    return pose
