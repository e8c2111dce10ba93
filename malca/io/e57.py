"""E57, through pye57's binding of libE57Format. Its high-level calls round doubles and skip most fields."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from malca.io.blocks import BLOCK_ROWS, blocks_of, row_blocks
from malca.io.cloud import COORDINATES, NORMALS, PointCloud, are_finite
from malca.io.columns import (
    COLOURS,
    Columns,
    add_column,
    cloud_from_columns,
    eight_bit_colours,
    flattened,
    has_colours,
    holds_exactly,
    largest,
    numeric_columns,
    renamed_columns,
    report_rounded,
)
from malca.io.e57_nodes import (
    declaration,
    dtype_of,
    fill_blobs,
    import_extra,
    node_of,
    pose_from,
    range_of,
    staging_for,
    value_of,
    with_pose,
)
from malca.io.errors import check_holds, decoding
from malca.io.frames import CoordinateSystem, ReferenceFrame
from malca.io.motion import Motion, move_pose
from malca.io.precision import coordinate_dtype
from malca.io.stations import Station, merged, placed, split

_E57_NAMES = {
    **dict(zip(COORDINATES, ("cartesianX", "cartesianY", "cartesianZ"), strict=True)),
    **dict(zip(NORMALS, ("nor:normalX", "nor:normalY", "nor:normalZ"), strict=True)),
    **dict(zip(COLOURS, ("colorRed", "colorGreen", "colorBlue"), strict=True)),
    **{name: name for name in ("intensity", "rowIndex", "columnIndex", "returnIndex", "returnCount", "timeStamp")},
    **{name: name for name in ("isIntensityInvalid", "isColorInvalid", "isTimeStampInvalid")},
}
_OUR_NAMES = {e57_name: name for name, e57_name in _E57_NAMES.items()}
_NAMESPACES = {"nor": "http://www.libe57.org/E57_NOR_surface_normals.txt", "malca": "urn:malca:fields"}
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_OUTDATED = ("pose", "cartesianBounds", "sphericalBounds", "pointGroupingSchemes")
_RANGES = "ranges"  # In a description: the limits that the prototype gave each field.


class _Photographs(NamedTuple):
    each: list[dict[str, Any]]

    def moved(self, motion: Motion, _cloud: PointCloud) -> "_Photographs":
        return _Photographs([with_pose(each, move_pose(motion, pose_from(each))) for each in self.each])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pye57 = import_extra()
    with decoding("E57, so it is truncated or damaged"), pye57.E57(str(path)) as file:
        yield file


def read(path: Path) -> PointCloud:
    with _opened(path) as file:
        scans = [_read_scan(file, index, path) for index in range(file.scan_count)]
        photographs = value_of(file.root["images2D"]) if file.root.isDefined("images2D") else []
    cloud = merged(scans)
    if photographs:
        cloud.metadata["e57_photographs"] = _Photographs(photographs)
        cloud.metadata["extras"]["e57_photographs"] = "the E57 file's photographs"
    return cloud


def count_scans(path: Path) -> int:
    with _opened(path) as file:
        return file.scan_count


def read_scan(path: Path, index: int) -> PointCloud:
    with _opened(path) as file:
        return _read_scan(file, index, path)


def _read_scan(file: Any, index: int, path: Path) -> PointCloud:
    header = file.get_header(index)
    check_holds(header.point_count, 8 * path.stat().st_size, "points of at least a bit")
    prototype = import_extra().libe57.StructureNode(header.points.prototype())
    nodes = {name: prototype[name] for name in header.point_fields}
    cloud = _cloud_of(_read_columns(file, header, {name: dtype_of(node) for name, node in nodes.items()}))

    description = value_of(header.node)
    pose = pose_from(description)
    description = {name: value for name, value in description.items() if name not in _OUTDATED}
    description[_RANGES] = {_OUR_NAMES[name]: range_of(node) for name, node in nodes.items() if name in _OUR_NAMES}

    extras = cloud.metadata["extras"] = {}
    if described := [
        name for name in description if name not in ("guid", _RANGES) and not name.endswith(("Limits", "Bounds"))
    ]:
        extras["e57"] = f"the E57 scans' {', '.join(described)}"
    if file.root.isDefined("coordinateMetadata") and (text := file.root["coordinateMetadata"].value().strip()):
        cloud = replace(cloud, frame=ReferenceFrame(CoordinateSystem(text)))
    return placed(cloud, Station(len(cloud), None if np.array_equal(pose, np.eye(4)) else pose, None, description))


def _read_columns(file: Any, header: Any, dtypes: dict[str, np.dtype]) -> Columns:
    arrays, total = {name: np.empty(header.point_count, dtype) for name, dtype in dtypes.items()}, 0
    if header.point_count:
        staging, buffers = staging_for(file.image_file, dtypes, BLOCK_ROWS)
        reader = header.points.reader(buffers)
        try:
            while count := reader.read():
                for name, values in staging.items():
                    arrays[name][total : total + count] = values[:count]
                total += count
        finally:
            reader.close()
    check_holds(header.point_count, total, "points")
    columns: Columns = {}
    for name, values in arrays.items():
        add_column(columns, _OUR_NAMES.get(name, name.rpartition(":")[2]), values)
    return columns


def _cloud_of(columns: Columns) -> PointCloud:
    states = [columns.pop(name, None) for name in ("cartesianInvalidState", "sphericalInvalidState")]
    state = states[0] if "x" in columns else states[1]
    if all(name in columns for name in _SPHERICAL):
        spherical = [columns.pop(name) for name in _SPHERICAL]
        if "x" not in columns:
            columns |= {name: np.empty(len(spherical[0])) for name in COORDINATES}
            for rows in row_blocks(*spherical):
                radius, azimuth, elevation = (values[rows].astype(np.float64) for values in spherical)
                flat, columns["z"][rows] = radius * np.cos(elevation), radius * np.sin(elevation)
                columns["x"][rows], columns["y"][rows] = flat * np.cos(azimuth), flat * np.sin(azimuth)
        del spherical
    cloud = cloud_from_columns(columns)
    if state is not None:
        cloud.points[state != 0] = np.nan
    return cloud


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    pye57, crs = import_extra(), cloud.frame.crs
    if crs and not crs.text:
        lost.append("the coordinate system, which has neither WKT nor an EPSG code")

    class File(pye57.E57):  # type: ignore[name-defined]
        def write_default_header(self) -> None:
            """pye57's own states an empty coordinate system, and a node cannot be changed."""
            self.image_file.extensionsAdd("", pye57.libe57.E57_V1_0_URI)
            for prefix, uri in _NAMESPACES.items():
                self.image_file.extensionsAdd(prefix, uri)
            header = {"formatName": "ASTM E57 3D Imaging Data File", "guid": _new_guid()}
            header |= {"coordinateMetadata": crs.text if crs else ""}
            for name, value in (header | {"versionMajor": 1, "versionMinor": 0, "data3D": [], "images2D": []}).items():
                self.root.set(name, node_of(self.image_file, value))

    with File(str(path), "w") as file:
        for scan, station in split(cloud, needs_exact_rotations=True):
            _write_scan(file, scan, station, lost)
        for index, photograph in enumerate(cloud.metadata.get("e57_photographs", _Photographs([])).each):
            file.root["images2D"].append(node_of(file.image_file, photograph))
            fill_blobs(file.root["images2D"][index], photograph)


def _new_guid() -> str:
    return f"{{{uuid.uuid4()}}}"


def _write_scan(file: Any, scan: PointCloud, station: Station, lost: list[str]) -> None:
    libe57, image = import_extra().libe57, file.image_file
    columns = numeric_columns(scan, lost)
    if station.description is None:
        columns |= eight_bit_colours(columns)
    columns = renamed_columns(flattened(columns))
    dtypes = {name: values.dtype for name, values in columns.items()} | dict.fromkeys(
        COORDINATES, coordinate_dtype(scan)
    )
    for name, values in columns.items():
        if values.dtype == np.uint64 and not holds_exactly(values, np.int64):
            report_rounded({name: values}, lost)
            dtypes[name] = np.dtype(np.float64)
        elif (
            values.dtype == np.float32 and name not in COORDINATES and any(np.isinf(b).any() for b in blocks_of(values))
        ):
            dtypes[name] = np.dtype(np.float64)  # libE57 takes infinity for too large a float32

    description = dict(station.description or _guessed_limits(columns))
    stated, pose = description.pop(_RANGES, {}), np.eye(4) if station.pose is None else station.pose
    ranges = {
        name: stated[name]
        for name in set(columns) - {*COORDINATES, *NORMALS}
        if _lie_within(columns[name], stated.get(name))
    }
    description = with_pose({"guid": _new_guid()} | description, pose)  # Photographs name their scan by its guid.
    names = {name: _E57_NAMES.get(name, f"malca:{'_' * name[0].isdigit()}{name}") for name in columns}
    prototype = {names[name]: declaration(image, dtype, ranges.get(name)) for name, dtype in dtypes.items()}
    state = "cartesianInvalidState"  # Optional, but pye57 reads no scan without it.
    prototype[state] = declaration(image, np.dtype(np.uint8), (0, 2))
    points = libe57.CompressedVectorNode(image, node_of(image, prototype), libe57.VectorNode(image, True))
    file.data3d.append(node_of(image, description | {"points": points}))

    staged = {names[name]: dtype for name, dtype in dtypes.items()} | {state: np.dtype(np.uint8)}
    staging, buffers = staging_for(image, staged, BLOCK_ROWS)
    writer = points.writer(buffers)
    try:
        for rows in row_blocks(*columns.values()):
            is_valid = are_finite(scan.points[rows])
            staging[state][: len(is_valid)] = 2 * ~is_valid
            for name, values in columns.items():
                block = np.where(is_valid, values[rows], 0) if name in COORDINATES else values[rows]
                staging[names[name]][: len(block)] = block
            writer.write(len(is_valid))
    finally:
        writer.close()


def _lie_within(values: np.ndarray, limits: tuple[float, float] | None) -> bool:
    return limits is not None and all(limits[0] <= b.min() and b.max() <= limits[1] for b in blocks_of(values))


def _guessed_limits(columns: Columns) -> dict[str, Any]:
    """The ranges by which viewers scale colour and intensity, for a cloud that states none."""
    limits: dict[str, Any] = {}
    if has_colours(columns):
        top = largest(*(columns[name] for name in COLOURS))
        full = 1.0 if columns["red"].dtype.kind == "f" and top <= 1 else 255 if top <= 255 else 65535
        ends = {"Minimum": 0 * full, "Maximum": full}
        limits["colorLimits"] = {_E57_NAMES[name] + end: value for name in COLOURS for end, value in ends.items()}
    known = (block[np.isfinite(block)] for block in blocks_of(columns.get("intensity", np.empty(0))))
    if extremes := [float(end) for block in known if len(block) for end in (block.min(), block.max())]:
        limits["intensityLimits"] = {"intensityMinimum": min(extremes), "intensityMaximum": max(extremes)}
    return limits
