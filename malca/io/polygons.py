"""Faces with any number of corners, and how a mesh's surface looks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from malca.io.blocks import row_blocks
from malca.io.cloud import PointCloud, check_corners
from malca.io.columns import COLOURS, Columns, has_colours, largest

_UV_SPELLINGS = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))


class Lists(NamedTuple):
    """Rows of different lengths, end to end."""

    lengths: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Lists":
        return cls(np.full(len(matrix), matrix[0].size, np.uint8), matrix.reshape(-1))


@dataclass(frozen=True, eq=False)
class Appearance:
    """What belongs to triangles and not to vertices, in a form that passes from one mesh format to another."""

    colours: np.ndarray | None = None  # (T, 3) or (T, 4), uint8
    uvs: np.ndarray | None = None  # (T, 3, 2), with v upwards


class Triangulation(NamedTuple):
    faces: np.ndarray  # (T, 3)
    corners: np.ndarray | None  # (T, 3) positions in the polygons' values; None if they were triangles
    polygons: np.ndarray | None  # (T,)

    def per_corner(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, 3, *values.shape[1:]) if self.corners is None else values[self.corners]

    def per_face(self, values: np.ndarray) -> np.ndarray:
        return values if self.polygons is None else values[self.polygons]


def triangulate(points: np.ndarray, polygons: Lists) -> Triangulation:
    """Fans, except where a fan would cover what lies outside a concave polygon."""
    check_corners(polygons.values, len(points))
    if (polygons.lengths == 3).all():
        return Triangulation(polygons.values.reshape(-1, 3), None, None)
    lengths = polygons.lengths.astype(np.int64)
    counts = np.maximum(lengths - 2, 0)
    owners = np.repeat(np.arange(len(lengths)), counts)
    first_corners, first_triangles = np.cumsum(lengths) - lengths, np.cumsum(counts) - counts
    corners = np.repeat(first_corners[owners, None], 3, axis=1)
    corners[:, 1:] += (np.arange(len(owners)) - first_triangles[owners])[:, None] + [1, 2]

    areas = area_vectors(points, polygons.values[corners])
    normals = np.column_stack([np.bincount(owners, part, len(lengths)) for part in areas.T])
    for owner in np.unique(owners[np.einsum("ti,ti->t", areas, normals[owners]) < 0]):
        start, first = first_corners[owner], first_triangles[owner]
        outline = points[polygons.values[start : start + lengths[owner]]].astype(np.float64)
        corners[first : first + counts[owner]] = start + _clip_ears(outline, normals[owner])
    return Triangulation(polygons.values[corners], corners, owners)


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    def is_ear(ear: list[int]) -> bool:
        tips = outline[ear]
        inwards = np.cross(normal, np.roll(tips, -1, 0) - tips)  # (3, 3), one for each side
        offsets = outline[left, None] - tips
        others = offsets[offsets.any(axis=2).all(axis=1)]
        return inwards[0] @ (tips[2] - tips[0]) > 0 and not ((others * inwards).sum(2) >= 0).all(axis=1).any()

    left, triangles = list(range(len(outline))), []
    while len(left) > 3:
        ears = ([left[at - 2], left[at - 1], left[at]] for at in range(len(left)))
        triangles.append(next(filter(is_ear, ears), left[:3]))  # An outline that crosses itself may have none.
        left.remove(triangles[-1][1])
    return np.array([*triangles, left])


def area_vectors(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(T, 3): each triangle's normal, twice as long as its area."""
    vectors = np.empty(faces.shape)
    for rows in row_blocks(faces):
        first, second, third = (points[corner].astype(np.float64) for corner in faces[rows].T)
        vectors[rows] = np.cross(second - first, third - first)
    return vectors


def appearance_of(cloud: PointCloud) -> Appearance:
    """The mesh's own, unless its faces were replaced."""
    appearance = cloud.metadata.get("appearance", Appearance())
    counts = {len(values) for values in (appearance.colours, appearance.uvs) if values is not None}
    return appearance if cloud.faces is not None and counts == {len(cloud.faces)} else Appearance()


def uv_names(fields: Columns) -> tuple[str, ...]:
    """The two fields that are texture coordinates, or none."""
    return next((names for names in _UV_SPELLINGS if all(name in fields for name in names)), ())


def colour_names(fields: Columns) -> list[str]:
    return [name for name in (*COLOURS, "alpha") if name in fields] if has_colours(fields) else []


def colour_bytes(fields: Columns) -> np.ndarray | None:
    """(N, 3) or (N, 4) uint8, from colours that run to 1, 255 or 65535."""
    if not (names := colour_names(fields)):
        return None
    colours = np.empty((len(fields["red"]), len(names)), np.uint8)
    top = largest(*(fields[name] for name in COLOURS))
    factor = 255 if fields["red"].dtype.kind == "f" and top <= 1 else 1 if top <= 255 else 1 / 257
    for rows in row_blocks(colours):
        block = np.column_stack([fields[name][rows] for name in names]).astype(np.float32)
        colours[rows] = np.nan_to_num(block * factor).round().clip(0, 255)
    return colours


def report_unstored(cloud: PointCloud, stored: list[str], lost: list[str]) -> None:
    if names := [name for name in cloud.fields if name not in stored]:
        lost.append(f"the fields {', '.join(names)}")
