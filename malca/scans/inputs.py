"""From whatever a user calls a point cloud to finite points."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.geometry.mesh import Mesh
from malca.geometry.scale import sample_rows
from malca.io import PointCloud, ReferenceFrame, check_not_in_degrees, read_points

MIN_POINTS, MAX_POINTS = 10, 500_000_000
_MESH_SAMPLES = 100_000


class CleanCloud(NamedTuple):
    points: Tensor  # (N, 3), float32 or float64, on the CPU; may share the caller's memory
    viewpoint: np.ndarray | None  # as a file stated it
    dropped_rows: np.ndarray  # rising
    frame: ReferenceFrame
    mesh: Mesh | None = None  # of which the points are samples


def clean_cloud(cloud: Any, name: str) -> CleanCloud:
    """Drop rows that are not finite, and the piles of zeros that sensors write for missing returns. Sample a mesh."""
    if isinstance(cloud, str | os.PathLike):
        cloud, name = read_points(cloud), f"{name} ({cloud})"
    points, viewpoint, frame = as_points(cloud, name), None, ReferenceFrame()
    if isinstance(cloud, PointCloud):
        try:
            check_not_in_degrees(cloud)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
        viewpoint, frame = cloud.viewpoint, cloud.frame
    x, y, z = points.T
    usable = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
    if mesh := _as_mesh(cloud, points, usable, name):
        return CleanCloud(mesh.sample(_MESH_SAMPLES)[0], viewpoint, np.flatnonzero(~usable), frame, mesh)
    zeros = (x == 0) & (y == 0) & (z == 0)
    if np.count_nonzero(zeros) > 1:
        usable &= ~zeros
    dropped = np.flatnonzero(~usable)
    kept = torch.from_numpy(points[usable] if len(dropped) else np.require(points, requirements=("C", "W")))
    # The sample settles it for all but degenerate clouds.
    if (
        _count_distinct(sample_rows(kept, 4 * MIN_POINTS)) < MIN_POINTS
        and (count := _count_distinct(kept)) < MIN_POINTS
    ):
        raise ValueError(
            f"{name} has {count} distinct usable points among its {len(points)} rows; "
            f"registration needs at least {MIN_POINTS}"
        )
    return CleanCloud(kept, viewpoint, dropped, frame)


def _as_mesh(cloud: Any, vertices: np.ndarray, usable: np.ndarray, name: str) -> Mesh | None:
    """None unless some face has an area."""
    if hasattr(cloud, "triangle") and "indices" in cloud.triangle:
        faces = cloud.triangle.indices.cpu().numpy()
    else:
        faces = getattr(cloud, "faces", None) if hasattr(cloud, "faces") else getattr(cloud, "triangles", None)
    if faces is None or not len(faces):
        return None
    faces = as_numpy(faces).astype(np.int64)
    if faces.shape[1:] != (3,) or faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"the faces of {name} must be triangles among its {len(vertices)} vertices")
    mesh = Mesh(torch.tensor(vertices, dtype=torch.float64), torch.from_numpy(faces[usable[faces].all(1)]))
    mesh = mesh._replace(faces=mesh.faces[mesh.area_normals().any(1)])
    return mesh if len(mesh.faces) else None


def as_points(cloud: Any, name: str) -> np.ndarray:
    """``(N, 3)`` float32 or float64 from an array, a tensor, a list, or an Open3D or trimesh object.

    Two columns have z = 0, and a mesh gives its vertices.
    """
    if hasattr(attributes := getattr(cloud, "point", getattr(cloud, "vertex", None)), "positions"):
        cloud = attributes.positions.cpu().numpy()  # type: ignore[union-attr]
    cloud = getattr(cloud, "points", getattr(cloud, "vertices", cloud))
    shape: tuple[int, ...] = getattr(cloud, "shape", ())
    if len(shape) and shape[0] > MAX_POINTS:
        raise ValueError(f"{name} has {shape[0]:,} points; the limit is {MAX_POINTS:,}")
    if isinstance(cloud, np.ma.MaskedArray):
        cloud = np.ma.filled(cloud.astype(float), np.nan)
    try:
        points = as_numpy(cloud)
    except ValueError as error:
        raise ValueError(f"{name} must be points of shape (N, 3): {error}") from error
    if points.shape == (0,):
        points = points.reshape(0, 3)
    if points.ndim == 0:
        raise TypeError(f"{name} must be points of shape (N, 3), a point cloud or a path, got {type(cloud).__name__}")
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"{name} must have shape (N, 2) or shape (N, 3), got {points.shape}")
    if points.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, got {points.dtype}")
    if points.shape[1] == 2:
        points = np.pad(points, ((0, 0), (0, 1)))
    return points.astype(np.float32 if np.can_cast(points.dtype, np.float32) else np.float64, copy=False)


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def as_position(position: Any, name: str) -> Tensor:
    array = as_numpy(position).astype(float)
    if array.shape != (3,) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be three finite coordinates, got {position!r}")
    return torch.from_numpy(array)


def as_pose(pose: Any, name: str, scaled: bool = False) -> Tensor:
    """``scaled`` allows one uniform scale."""
    array = as_numpy(pose).astype(float)
    if array.shape != (4, 4):
        raise ValueError(f"{name} must have shape (4, 4), got {array.shape}")
    rotation = array[:3, :3] / ((np.linalg.norm(array[:3, 0]) or 1) if scaled else 1)
    rigid = (
        np.isfinite(array).all()
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
        and np.linalg.det(rotation) > 0
    )
    if not rigid or not np.allclose(array[3], [0, 0, 0, 1]):
        raise ValueError(f"{name} must be a rotation and a translation above the row 0 0 0 1, got\n{array}")
    return torch.from_numpy(array)


def as_length(length: float | None, name: str) -> float | None:
    if length is not None and not 0 < length < np.inf:
        raise ValueError(f"{name} must be a positive number, got {length}")
    return None if length is None else float(length)


def _count_distinct(points: Tensor) -> int:
    """Up to `MIN_POINTS`."""
    count, left = 0, points.numpy()
    while len(left) and count < MIN_POINTS:
        left, count = left[(left != left[0]).any(1)], count + 1
    return count


def as_directions(up: Any, count: int) -> np.ndarray | None:
    if up is None:
        return None
    vectors = as_numpy(up).astype(float)
    if vectors.shape not in ((3,), (count, 3)) or not np.isfinite(vectors).all() or not vectors.any(-1).all():
        raise ValueError(
            f"up must be one direction, or one for each of the {count} scans: three finite numbers, not all 0"
        )
    return np.broadcast_to(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), (count, 3))
