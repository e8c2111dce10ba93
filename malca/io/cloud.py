"""The contents of a point-cloud or mesh file."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from malca.io.blocks import blocks_of, row_blocks, sample_of
from malca.io.directed import DirectedFields
from malca.io.frames import ReferenceFrame
from malca.io.motion import Affine, Motion, turn_normals
from malca.io.transforms import as_transform

COORDINATES = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Points, and everything that a file says about them.

    Attributes:
        points: (N, 3) float32 or float64, rows as in the file, NaN rows included. Given (N, 2), z is 0.
        normals: (N, 3), or None.
        viewpoint: (3,) float64, the sensor's position in the points' frame; None unless the file states one.
        fields: the other per-point arrays, (N,) or (N, K), by name. Colours are `red`, `green` and `blue`.
        metadata: what the writers need to save the file's own format again without loss.
        faces: (T, 3) rows of `points`, the triangles of a mesh; None for a cloud.
        frame: the coordinate system, and the pose that viewers apply to a PCD.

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
    faces: np.ndarray | None = None
    frame: ReferenceFrame = field(default=ReferenceFrame(), repr=False)

    def __post_init__(self) -> None:
        points = np.asarray(self.points)
        if points.shape[1:] == (2,):
            points = np.pad(points, ((0, 0), (0, 1)))
        object.__setattr__(self, "points", _as_vectors(points, "points"))
        object.__setattr__(self, "fields", {name: np.asarray(values) for name, values in self.fields.items()})
        if self.viewpoint is not None:
            object.__setattr__(self, "viewpoint", np.asarray(self.viewpoint, np.float64).reshape(3))
        if self.normals is not None:
            object.__setattr__(self, "normals", _as_vectors(self.normals, "normals"))
            if len(self.normals) != len(self):
                raise ValueError(f"there are {len(self.normals)} normals for {len(self)} points")
        if self.faces is not None:
            object.__setattr__(self, "faces", _as_triangles(self.faces, len(self)))
        for name, values in self.fields.items():
            if name in COORDINATES or (name in NORMALS and self.normals is not None):
                raise ValueError(f"the field name {name!r} is taken by the points or the normals")
            if values.ndim not in (1, 2) or len(values) != len(self):
                raise ValueError(f"field {name!r} has shape {values.shape}, but there are {len(self)} points")

    def __len__(self) -> int:
        return len(self.points)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.points, dtype) if copy else np.asarray(self.points, dtype)

    def transformed(self, matrix: ArrayLike, frame: ReferenceFrame | None = None) -> "PointCloud":
        """`moved` by a 4x4 matrix: a rotation and a translation, with or without a scale."""
        transform = as_transform(matrix)
        return self.moved(Affine(transform), frame or (self.frame if np.array_equal(transform, np.eye(4)) else None))

    def moved(self, motion: Motion, frame: ReferenceFrame | None = None) -> "PointCloud":
        """The points moved, in float64, and with them whatever has a place or a direction. Missing returns stay.

        Args:
            motion: from points (N, 3) to their new places, and the Jacobians there, (N, 3, 3) or (1, 3, 3).
            frame: the one that the points arrive in, such as ``target.frame``. Without it, the result states none.
        """
        directed, keeps_zeros = DirectedFields(self.fields), zeros_are_missing(self)
        points, normals = np.empty(self.points.shape), None if self.normals is None else np.empty_like(self.normals)
        fields = {
            name: np.empty(self.fields[name].shape, directed.dtype_of(name, self.fields[name]))
            for name in directed.names
        }
        for rows in row_blocks(points):
            points[rows], jacobians = motion(self.points[rows].astype(np.float64))
            if keeps_zeros:
                points[rows][are_zeros(self.points[rows])] = 0
            if normals is not None and self.normals is not None:
                normals[rows] = turn_normals(jacobians, self.normals[rows])
            block = {name: self.fields[name][rows] for name in fields}
            for name, values in directed.moved(block, motion, jacobians).items():
                fields[name][rows] = values

        metadata = {
            key: value.moved(motion, self) if hasattr(value, "moved") else value for key, value in self.metadata.items()
        }
        metadata["was_float32"] = self.points.dtype == np.float32 or metadata.get("was_float32", False)
        metadata["left_its_frame"] = frame is not self.frame or metadata.get("left_its_frame", False)
        if frame is None and self.frame.crs:
            left = {"left_crs": "the coordinate system, as the move named no `frame` for the points to arrive in"}
            metadata["extras"] = metadata.get("extras", {}) | left
        return replace(
            self,
            points=points,
            normals=normals,
            viewpoint=None if self.viewpoint is None else motion(self.viewpoint[None])[0][0],
            fields=self.fields | fields,
            metadata=metadata,
            frame=frame or ReferenceFrame(),
        )


def are_zeros(points: np.ndarray) -> np.ndarray:
    return (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)


def are_finite(points: np.ndarray) -> np.ndarray:
    return np.isfinite(points[:, 0]) & np.isfinite(points[:, 1]) & np.isfinite(points[:, 2])


def zeros_are_missing(cloud: PointCloud) -> bool:
    """Sensors write 0 0 0 where nothing came back. One such row is a point, and so is any vertex of a mesh."""
    return cloud.faces is None and sum(int(are_zeros(block).sum()) for block in blocks_of(cloud.points)) > 1


def check_not_in_degrees(cloud: PointCloud) -> None:
    """Raise a ValueError if x and y are a longitude and a latitude, between which distances mean nothing."""
    crs = cloud.frame.crs
    if not (crs.is_in_degrees if crs else "las" in cloud.metadata):
        return
    sample = sample_of(cloud.points)
    sample = sample[are_finite(sample) & ~are_zeros(sample)]
    if not len(sample) or np.abs(sample[:, :2]).max() > 360:  # The label is wrong.
        return
    width, depth, height = np.ptp(sample, axis=0)
    # A degree is 100 km, so unlabelled terrain in degrees is a needle.
    if crs or 0 < 200 * max(width, depth) < height:
        raise ValueError(
            "holds longitudes and latitudes in degrees; project them to x, y and z in one unit of length, such as UTM"
        )


def _as_vectors(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be numbers of shape (N, 3), not {array.dtype} of shape {array.shape}")
    fits_float32 = np.can_cast(array.dtype, np.float32)
    return np.ascontiguousarray(array, np.float32 if fits_float32 else np.float64)


def _as_triangles(faces: ArrayLike, point_count: int) -> np.ndarray | None:
    array = np.asarray(faces)
    if not array.size:
        return None
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iu":
        raise ValueError(f"faces must be integers of shape (T, 3), not {array.dtype} of shape {array.shape}")
    check_corners(array, point_count)
    return np.ascontiguousarray(array, np.int64 if array.itemsize == 8 else np.int32)


def check_corners(corners: np.ndarray, point_count: int) -> None:
    for corner in (corners.min(), corners.max()) if corners.size else ():
        if not 0 <= corner < point_count:
            raise ValueError(f"a face refers to vertex {corner:,}, but there are {point_count:,}")
