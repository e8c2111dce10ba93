"""The contents of a point-cloud file."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from malca.io.transforms import as_transform

COORDINATES = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Points, and everything that a file says about them.

    Attributes:
        points: (N, 3) float32 or float64, rows as in the file, NaN rows included.
        normals: (N, 3), or None.
        viewpoint: (3,) float64, the sensor's position in the points' frame; None unless the file states one.
        fields: the other per-point arrays, (N,) or (N, K), by name. Colours are `red`, `green` and `blue`.
        metadata: what the writers need to save the file's own format again without loss.

    >>> shift = np.eye(4)
    >>> shift[0, 3] = 5_000_000
    >>> np.asarray(PointCloud(np.float32([[0.125, 0, 0]])).transformed(shift)).tolist()
    [[5000000.125, 0.0, 0.0]]
    """

    points: np.ndarray
    normals: np.ndarray | None = None
    viewpoint: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", _as_vectors(self.points, "points"))
        object.__setattr__(self, "fields", {name: np.asarray(values) for name, values in self.fields.items()})
        if self.viewpoint is not None:
            object.__setattr__(self, "viewpoint", np.asarray(self.viewpoint, np.float64).reshape(3))
        if self.normals is not None:
            object.__setattr__(self, "normals", _as_vectors(self.normals, "normals"))
            if len(self.normals) != len(self):
                raise ValueError(f"there are {len(self.normals)} normals for {len(self)} points")
        for name, values in self.fields.items():
            if name in COORDINATES or (name in NORMALS and self.normals is not None):
                raise ValueError(f"the field name {name!r} is taken by the points or the normals")
            if values.ndim not in (1, 2) or len(values) != len(self):
                raise ValueError(f"field {name!r} has shape {values.shape}, but there are {len(self)} points")

    def __len__(self) -> int:
        return len(self.points)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.points, dtype) if copy else np.asarray(self.points, dtype)

    def transformed(self, matrix: ArrayLike) -> "PointCloud":
        """Apply a 4x4 rigid transform to the points (returned as float64), the normals and the viewpoint."""
        transform = as_transform(matrix)
        rotation, translation = transform[:3, :3], transform[:3, 3]
        with np.errstate(invalid="ignore"):  # Infinite rows become NaN rows.
            points = self.points @ rotation.T
            points += translation
            normals = None if self.normals is None else (self.normals @ rotation.T).astype(self.normals.dtype)
        viewpoint = None if self.viewpoint is None else rotation @ self.viewpoint + translation
        metadata = dict(self.metadata)
        if "sensor_rotation" in metadata:
            metadata["sensor_rotation"] = rotation @ metadata["sensor_rotation"]
        if self.points.dtype == np.float32:
            metadata["float32_reach"] = _reach(self.points)
        return replace(self, points=points, normals=normals, viewpoint=viewpoint, metadata=metadata)


def points_to_store(cloud: PointCloud) -> np.ndarray:
    """The points, narrowed again if they were float32 before a transform and are still about as near the origin.

    PCL and the programs built on it load only float32 coordinates.
    """
    reach = cloud.metadata.get("float32_reach")
    if reach is not None and _reach(cloud.points) <= 4 * reach:
        return cloud.points.astype(np.float32)
    return cloud.points


def _reach(points: np.ndarray) -> float:
    return float(np.abs(points).max(where=np.isfinite(points), initial=0))


def _as_vectors(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be numbers of shape (N, 3), not {array.dtype} of shape {array.shape}")
    fits_float32 = np.can_cast(array.dtype, np.float32)
    return np.ascontiguousarray(array, np.float32 if fits_float32 else np.float64)
