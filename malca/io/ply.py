"""PLY. The libraries that read it are GPL, or round doubles, or accept truncated files."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from malca.io.blocks import row_blocks
from malca.io.cloud import PointCloud
from malca.io.columns import (
    COLOURS,
    cloud_from_columns,
    eight_bit_colours,
    flattened,
    header_word,
    holds_exactly,
    numeric_columns,
    renamed_columns,
    report_rounded,
)
from malca.io.directed import DirectedFields
from malca.io.frames import names_a_system
from malca.io.motion import Motion, move_pose, pose_of
from malca.io.ply_body import Table, count_rows, read_body, write_rows_with_lists
from malca.io.ply_header import TYPE_NAMES, Property, read_header
from malca.io.polygons import Appearance, Lists, appearance_of, colour_bytes, triangulate
from malca.io.precision import coordinate_dtype, float32_holds
from malca.io.records import write_records
from malca.io.references import relinked

_CAMERA = [[f"{part}{axis}" for axis in "xyz"] for part in ("x_axis", "y_axis", "z_axis", "view_p")]
_TEXTURE = "comment TextureFile "


@dataclass(frozen=True, eq=False)
class _Source:
    """What a file held besides its vertices' scalars."""

    comments: list[str]
    elements: dict[str, Table]  # Of the vertices, the lists.
    folder: Path
    vertex_count: int
    faces: np.ndarray | None

    def moved(self, motion: Motion, cloud: PointCloud) -> "_Source":
        if self.vertex_count != len(cloud):
            return self
        return replace(self, elements={name: _moved(table, motion, cloud) for name, table in self.elements.items()})


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = read_header(file)
        if not any(element.name == "vertex" and element.scalar_dtype.names for element in header.elements):
            raise ValueError("the header declares no vertices")
        elements = read_body(file, header)
    if "vertex" not in elements:
        raise ValueError("holds no points")
    cloud = cloud_from_columns(_scalars(elements["vertex"]))
    elements["vertex"] = {name: column for name, column in elements["vertex"].items() if isinstance(column, Lists)}

    faces, table = None, elements.get("face", {})
    if (polygons := _polygons(table)) is not None:
        triangulation = triangulate(cloud.points, polygons)
        colours, uvs = colour_bytes(_scalars(table)), table.get("texcoord")
        has_uvs = isinstance(uvs, Lists) and np.array_equal(uvs.lengths / 2, polygons.lengths)
        faces = triangulation.faces
        cloud.metadata["appearance"] = Appearance(
            None if colours is None else triangulation.per_face(colours),
            triangulation.per_corner(uvs.values.reshape(-1, 2)) if has_uvs and isinstance(uvs, Lists) else None,
        )
    elif "tristrips" in elements and (strips := _corner_lists(elements["tristrips"])) is not None:
        faces = _triangles_of_strips(strips)
    cloud = replace(cloud, faces=faces)
    cloud.metadata["ply"] = _Source(header.comments, elements, path.resolve().parent, len(cloud), cloud.faces)
    shared = (*COLOURS, "alpha", "texcoord", "vertex_indices", "vertex_index", "nx", "ny", "nz")
    own = [name for name in elements if name not in ("vertex", "face", "tristrips")]
    own += [*elements["vertex"], *(name for name in table if name not in shared)]
    own += ["texture file"] * any(line.startswith(_TEXTURE) for line in header.comments)
    if own:
        cloud.metadata["extras"] = {"ply": f"the PLY file's {', '.join(own)}"}
    return cloud


def _scalars(table: Table) -> dict[str, np.ndarray]:
    return {name: column for name, column in table.items() if isinstance(column, np.ndarray)}


def _corner_lists(table: Table) -> Lists | None:
    column = table.get("vertex_indices", table.get("vertex_index"))
    return column if isinstance(column, Lists) and column.values.dtype.kind in "iu" else None


def _polygons(table: Table) -> Lists | None:
    polygons = _corner_lists(table)
    return polygons if polygons is not None and polygons.lengths.max() >= 3 else None


def _triangles_of_strips(strips: Lists) -> np.ndarray:
    """Strips end at -1, and every second triangle of one is turned over."""
    corners = np.insert(strips.values.astype(np.int64), np.cumsum(strips.lengths[:-1], dtype=np.int64), -1)
    triangles, positions = np.column_stack([corners[:-2], corners[1:-1], corners[2:]]), np.arange(len(corners))
    is_odd = (positions - np.maximum.accumulate(np.where(corners < 0, positions + 1, 0)))[:-2] % 2 == 1
    triangles[is_odd] = triangles[is_odd, ::-1]
    return triangles[(triangles >= 0).all(axis=1) & (triangles != np.roll(triangles, 1, 1)).all(axis=1)]


def _moved(table: Table, motion: Motion, cloud: PointCloud) -> Table:
    """An element with its face normals, or its cameras, moved."""
    scalars = _scalars(table)
    if all(name in scalars for names in _CAMERA for name in names):
        frames = np.array([[scalars[name] for name in names] for names in _CAMERA], np.float64).T  # (N, xyz, 4)
        poses = [pose_of(frame[:, :3], frame[:, 3]) for frame in frames]
        # PCL writes the identity for an unknown camera, and its viewer would apply any other.
        frames = np.array(
            [(pose if np.array_equal(pose, np.eye(4)) else move_pose(motion, pose))[:3] for pose in poses]
        )
        frames = frames.astype(scalars["view_px"].dtype if float32_holds(frames[..., 3]) else np.float64)
        return table | dict(zip(chain(*_CAMERA), frames.T.reshape(12, -1), strict=True))
    directed, polygons = DirectedFields(scalars), _polygons(table)
    if not directed.names or polygons is None:
        return table
    moved = {name: np.empty(len(polygons.lengths), directed.dtype_of(name, scalars[name])) for name in directed.names}
    last_corners = polygons.values[np.cumsum(polygons.lengths, dtype=np.int64) - 1]
    for rows in row_blocks(last_corners):
        jacobians = motion(cloud.points[last_corners[rows]].astype(np.float64))[1]
        for name, values in directed.moved({name: scalars[name][rows] for name in moved}, motion, jacobians).items():
            moved[name][rows] = values
    return table | moved


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    source: _Source | None = cloud.metadata.get("ply")
    columns = numeric_columns(cloud, lost)
    if source is None:
        columns |= eight_bit_colours(columns)
    spellings = cloud.metadata.get("spellings", {}) if source else {}
    columns = renamed_columns(flattened(columns), lambda name: spellings.get(name) or header_word(name))
    elements: dict[str, Table] = {"vertex": {**columns}}
    if source and source.vertex_count == len(cloud) and source.faces is cloud.faces:
        elements |= source.elements | {"vertex": columns | source.elements["vertex"]}
    else:
        if source and "ply" in cloud.metadata.get("extras", {}):
            lost.append(f"{cloud.metadata['extras']['ply']}, which refer to other vertices or faces")
        if cloud.faces is not None:
            elements["face"] = _face_table(cloud.faces, appearance_of(cloud))

    properties = {
        element: [_property(name, column, lost) for name, column in table.items()]
        for element, table in elements.items()
    }
    properties["vertex"][:3] = [each._replace(dtype=coordinate_dtype(cloud)) for each in properties["vertex"][:3]]
    lines = ["ply", "format binary_little_endian 1.0", *(_comments(source, cloud, path) if source else [])]
    for element, table in elements.items():
        lines += [f"element {element} {count_rows(table)}", *(each.declaration for each in properties[element])]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode("utf-8", "surrogateescape"))
        for element, table in elements.items():
            if len(scalars := _scalars(table)) == len(table):
                write_records(file, scalars, np.dtype([each[:2] for each in properties[element]]))
            else:
                write_rows_with_lists(file, table, properties[element])


def _face_table(faces: np.ndarray, appearance: Appearance) -> Table:
    table: Table = {"vertex_indices": Lists.of(faces)}
    if appearance.uvs is not None:
        table["texcoord"] = Lists.of(appearance.uvs.astype(np.float32))
    if appearance.colours is not None:
        table |= dict(zip((*COLOURS, "alpha"), appearance.colours.T, strict=False))
    return table


def _property(name: str, column: np.ndarray | Lists, lost: list[str]) -> Property:
    if isinstance(column, Lists):
        length_dtype = _property(name, column.lengths, lost).dtype
        return _property(name, column.values, lost)._replace(length_dtype=length_dtype)
    code = column.dtype.str[1:]
    if code not in TYPE_NAMES:  # PLY has no 64-bit integers.
        code = "i4" if column.dtype.kind != "f" and holds_exactly(column, np.int32) else "f8"
        report_rounded({name: column}, lost)
    return Property(name, np.dtype(f"<{code}"))


def _comments(source: _Source, cloud: PointCloud, path: Path) -> list[str]:
    return [
        _TEXTURE + relinked(line[len(_TEXTURE) :], source.folder, path) if line.startswith(_TEXTURE) else line
        for line in source.comments
        if line.startswith(_TEXTURE) or not (cloud.metadata.get("left_its_frame") and names_a_system(line))
    ]
