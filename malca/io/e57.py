"""E57, through pye57's binding of libE57Format. Its high-level calls round doubles and skip most fields."""

import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    add_column,
    as_doubles,
    cloud_from_columns,
    eight_bit_colours,
    flattened,
    numeric_columns,
    renamed_columns,
)
from malca.io.errors import check_holds, decoding
from malca.io.extras import require
from malca.io.quaternions import quaternion_from_rotation, rotation_from_quaternion
from malca.io.records import BLOCK_ROWS

_E57_NAMES = {
    **dict(zip(COORDINATES, ("cartesianX", "cartesianY", "cartesianZ"), strict=True)),
    **dict(zip(NORMALS, ("nor:normalX", "nor:normalY", "nor:normalZ"), strict=True)),
    **dict(zip(COLOURS, ("colorRed", "colorGreen", "colorBlue"), strict=True)),
    **{name: name for name in ("intensity", "rowIndex", "columnIndex", "returnIndex", "returnCount", "timeStamp")},
    **{name: name for name in ("isIntensityInvalid", "isColorInvalid", "isTimeStampInvalid", "cartesianInvalidState")},
}
_OUR_NAMES = {e57_name: name for name, e57_name in _E57_NAMES.items()}
_NAMESPACES = {"nor": "http://www.libe57.org/E57_NOR_surface_normals.txt", "malca": "urn:malca:fields"}
_DESCRIPTIONS = (
    "name", "description", "acquisitionStart", "acquisitionEnd", "sensorVendor", "sensorModel", "sensorSerialNumber",
    "sensorHardwareVersion", "sensorSoftwareVersion", "sensorFirmwareVersion",
    "temperature", "relativeHumidity", "atmosphericPressure",
)  # fmt: skip
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


def import_extra() -> ModuleType:
    return require("pye57", "pye57")


def read(path: Path) -> PointCloud:
    pye57 = import_extra()
    with decoding("E57, so it is truncated or damaged"), pye57.E57(str(path)) as file:
        scans = [_read_scan(file, file.get_header(index)) for index in range(file.scan_count)]
        has_images = file.root.isDefined("images2D") and len(file.root["images2D"]) > 0
        has_crs = file.root.isDefined("coordinateMetadata") and file.root["coordinateMetadata"].value()
        described = [name for name in _DESCRIPTIONS if any(scan.isDefined(name) for scan in file.data3d)]
    if not scans:
        raise ValueError("holds no scans")
    cloud = scans[0] if len(scans) == 1 else _merged(scans)
    if has_images:
        cloud.metadata.setdefault("extras", {})["e57_images"] = "the E57 file's photographs"
    if has_crs:
        cloud.metadata.setdefault("extras", {})["e57_crs"] = "the coordinate system"
    if described:
        cloud.metadata.setdefault("extras", {})["e57_descriptions"] = f"the E57 scans' {', '.join(described)}"
    return cloud


def _read_scan(file: Any, header: Any) -> PointCloud:
    columns: Columns = {}
    for name, values in _read_columns(file, header).items():
        add_column(columns, _OUR_NAMES.get(name, name.rpartition(":")[2]), values)
    states = [columns.pop(name, None) for name in ("cartesianInvalidState", "sphericalInvalidState")]
    state = states[0] if "x" in columns else states[1]
    if all(name in columns for name in _SPHERICAL):
        radius, azimuth, elevation = (columns.pop(name).astype(np.float64) for name in _SPHERICAL)
        if "x" not in columns:
            flat = radius * np.cos(elevation)
            columns |= {"x": flat * np.cos(azimuth), "y": flat * np.sin(azimuth), "z": radius * np.sin(elevation)}
    cloud = cloud_from_columns(columns)
    if state is not None:
        cloud.points[state != 0] = np.nan

    pose = np.eye(4)
    if header.node.isDefined("pose/rotation"):
        pose[:3, :3] = rotation_from_quaternion([header["pose"]["rotation"][part].value() for part in "wxyz"])
    if header.node.isDefined("pose/translation"):
        pose[:3, 3] = [header["pose"]["translation"][axis].value() for axis in "xyz"]
    if np.array_equal(pose, np.eye(4)):  # What exporters write when they do not know the sensor's place.
        return cloud
    at_sensor = PointCloud(cloud.points, cloud.normals, np.zeros(3), cloud.fields, {"sensor_rotation": np.eye(3)})
    return at_sensor.transformed(pose)


def _read_columns(file: Any, header: Any) -> Columns:
    libe57 = import_extra().libe57
    prototype = libe57.StructureNode(header.points.prototype())
    dtypes = {name: _dtype_of(prototype[name]) for name in header.point_fields}
    staging = {name: np.empty(BLOCK_ROWS) for name in dtypes}
    blocks = {name: [np.empty(0, dtype)] for name, dtype in dtypes.items()}
    total = 0
    if header.point_count:
        reader = header.points.reader(_buffers(file, staging))
        try:
            while count := reader.read():  # In blocks, so that a false count allocates nothing.
                total += count
                for name, values in staging.items():
                    blocks[name].append(values[:count].astype(dtypes[name]))
        finally:
            reader.close()
    check_holds(header.point_count, total, "points")
    return {name: np.concatenate(blocks.pop(name)) for name in dtypes}


def _dtype_of(node: Any) -> np.dtype:
    libe57 = import_extra().libe57
    if isinstance(node, libe57.IntegerNode):
        limits: list[np.iinfo] = [np.iinfo(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "i8")]
        return next(limit.dtype for limit in limits if limit.min <= node.minimum() and node.maximum() <= limit.max)
    is_single = isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE
    return np.dtype(np.float32 if is_single else np.float64)


def _buffers(file: Any, staging: Columns) -> Any:
    libe57 = import_extra().libe57
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in staging.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, array, len(array), True, True))
    return buffers


def _merged(scans: list[PointCloud]) -> PointCloud:
    """All scans in the file's frame. A field that a scan lacks is NaN for its points."""
    tables = [numeric_columns(PointCloud(scan.points, scan.normals, None, scan.fields), []) for scan in scans]
    columns = {
        name: np.concatenate([table.get(name, np.broadcast_to(np.nan, len(table["x"]))) for table in tables])
        for name in dict.fromkeys(name for table in tables for name in table)
    }
    add_column(columns, "scan", np.repeat(np.arange(len(scans), dtype=np.uint32), [len(scan) for scan in scans]))
    return cloud_from_columns(columns)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    pye57 = import_extra()
    description: dict[str, Any] = {"guid": f"{{{uuid.uuid4()}}}"}
    if cloud.viewpoint is not None:  # E57 stores points in the sensor's frame.
        pose = np.eye(4)
        quaternion = quaternion_from_rotation(cloud.metadata.get("sensor_rotation", np.eye(3)))
        pose[:3, :3], pose[:3, 3] = rotation_from_quaternion(quaternion), cloud.viewpoint
        description["pose"] = {
            "rotation": dict(zip("wxyz", quaternion, strict=True)),
            "translation": dict(zip("xyz", cloud.viewpoint.tolist(), strict=True)),
        }
        cloud = PointCloud(cloud.points.astype(np.float64), cloud.normals, None, cloud.fields)
        cloud = cloud.transformed(np.linalg.inv(pose))

    columns = numeric_columns(cloud, lost)
    columns = renamed_columns(flattened(columns | eight_bit_colours(columns)))
    is_invalid = ~np.isfinite(cloud.points).all(axis=1)
    if is_invalid.any():
        columns |= {name: np.where(is_invalid, 0, columns[name]) for name in COORDINATES}
        columns["cartesianInvalidState"] = is_invalid * np.uint8(2)
    description |= _limits(columns)
    as_doubles({name: values for name, values in columns.items() if values.dtype.kind != "f"}, lost)
    columns = renamed_columns(columns, lambda name: _E57_NAMES.get(name, f"malca:{'_' * name[0].isdigit()}{name}"))

    with pye57.E57(str(path), "w") as file:
        _write_scan(file, description, columns)


def _limits(columns: Columns) -> dict[str, Any]:
    """The ranges by which viewers scale colour and intensity."""
    limits: dict[str, Any] = {}
    if all(name in columns for name in COLOURS):
        top = np.fmax.reduce([np.fmax.reduce(columns[name]) for name in COLOURS])
        full = 1.0 if columns["red"].dtype.kind == "f" and top <= 1 else 255 if top <= 255 else 65535
        ends = {"Minimum": 0 * full, "Maximum": full}
        limits["colorLimits"] = {_E57_NAMES[name] + end: value for name in COLOURS for end, value in ends.items()}
    if "intensity" in columns and len(known := columns["intensity"][np.isfinite(columns["intensity"])]):
        limits["intensityLimits"] = {"intensityMinimum": float(known.min()), "intensityMaximum": float(known.max())}
    return limits


def _write_scan(file: Any, description: dict[str, Any], columns: Columns) -> None:
    libe57, image = import_extra().libe57, file.image_file
    for prefix, uri in _NAMESPACES.items():
        if any(name.startswith(f"{prefix}:") for name in columns):
            image.extensionsAdd(prefix, uri)
    points = libe57.CompressedVectorNode(image, _node(image, columns), libe57.VectorNode(image, True))
    scan = _node(image, description)
    scan.set("points", points)
    file.data3d.append(scan)

    staging = {name: np.empty(BLOCK_ROWS) for name in columns}
    writer = points.writer(_buffers(file, staging))
    try:
        total = len(columns["cartesianX"])
        for start in range(0, total, BLOCK_ROWS):
            count = min(BLOCK_ROWS, total - start)
            for name, values in columns.items():
                staging[name][:count] = values[start : start + count]
            writer.write(count)
    finally:
        writer.close()


def _node(image: Any, value: Any) -> Any:
    """The E57 node for a dict, string or number; for an array, the node that declares its type."""
    libe57 = import_extra().libe57
    if isinstance(value, dict):
        node = libe57.StructureNode(image)
        for name, child in value.items():
            node.set(name, _node(image, child))
        return node
    if not isinstance(value, np.ndarray):
        return {str: libe57.StringNode, int: libe57.IntegerNode, float: libe57.FloatNode}[type(value)](image, value)
    if value.dtype.kind != "f" and value.itemsize < 8:
        return libe57.IntegerNode(image, 0, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    return libe57.FloatNode(image, 0.0, libe57.E57_SINGLE if value.dtype == np.float32 else libe57.E57_DOUBLE)
