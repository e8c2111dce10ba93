"""PCL's PCD, through pypcd4."""

import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    cloud_from_columns,
    eight_bit_colours,
    flattened,
    numeric_columns,
    renamed_columns,
)
from malca.io.errors import check_holds, decoding
from malca.io.extras import require
from malca.io.quaternions import quaternion_from_rotation, rotation_from_quaternion
from malca.io.records import check_nothing_follows, parse_records

_DEFAULT_VIEWPOINT = (0, 0, 0, 1, 0, 0, 0)
_CHANNEL_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_LZF_BEST_RATIO = 88
_MOST_VALUES_PER_POINT = 10_000


def import_extra() -> ModuleType:
    return require("pypcd4", "pypcd4")


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = _read_header(file)
        records = _read_records(file, header, path.stat().st_size)
    columns = _unpack_colours(_group_components(records, header))
    metadata: dict[str, Any] = {"grid": (header.width, header.height)}
    if tuple(header.viewpoint) == _DEFAULT_VIEWPOINT:
        return cloud_from_columns(columns, **metadata)
    metadata["sensor_rotation"] = rotation_from_quaternion(header.viewpoint[3:])
    return cloud_from_columns(columns, np.array(header.viewpoint[:3]), **metadata)


def _header_lines(file: BinaryIO) -> Iterator[str]:
    for raw_line in file:
        yield (line := raw_line.decode("latin-1").strip())
        if line.startswith("DATA"):
            return
    raise ValueError("is truncated or not a PCD file: it has no DATA line")


def _read_header(file: BinaryIO) -> Any:
    pypcd4 = import_extra()
    lines = list(_header_lines(file))
    try:
        header = pypcd4.MetaData.parse_header(lines)
    except (ValueError, IndexError) as error:
        faults: Any = getattr(error, "errors", list)()
        cause = "; ".join(f"{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in faults) or error
        raise ValueError(f"bad PCD 0.7 header: {cause}") from error
    if not len(header.fields) == len(header.size) == len(header.type) == len(header.count):
        raise ValueError("the header's FIELDS, SIZE, TYPE and COUNT differ in length")
    if header.width * header.height != header.points:
        raise ValueError(f"the header's WIDTH {header.width} by HEIGHT {header.height} is not POINTS {header.points}")
    if sum(header.count) > _MOST_VALUES_PER_POINT:
        raise ValueError(f"the header's COUNT gives each point {sum(header.count):,} values")
    return header


def _read_records(file: BinaryIO, header: Any, file_size: int) -> np.ndarray:
    with decoding("PCD, for its header's TYPE, SIZE or FIELDS"):
        dtype = header.build_dtype()
    if header.data == "ascii":  # pypcd4 stumbles on tabs and repeated spaces, and does not count the rows.
        lines = filter(bytes.strip, file)
        records = parse_records(lines, dtype, header.points)
        check_nothing_follows(next(lines, b""))
        return records
    if header.data == "binary":
        check_holds(header.points, (file_size - file.tell()) // dtype.itemsize, "points")
        file.seek(header.points * dtype.itemsize, 1)
        check_nothing_follows(file.read())
    elif header.points:
        check_holds(8, file_size - file.tell(), "bytes of compressed data")
        packed_size, unpacked_size = struct.unpack("<II", file.read(8))
        check_holds(packed_size, file_size - file.tell(), "bytes of compressed data")
        if unpacked_size != header.points * dtype.itemsize or unpacked_size > _LZF_BEST_RATIO * packed_size:
            raise ValueError(f"the compressed data does not have the size of the header's {header.points:,} points")
    file.seek(0)
    with decoding("PCD"):
        return import_extra().PointCloud.from_fileobj(file).pc_data


def _group_components(records: np.ndarray, header: Any) -> Columns:
    """Undo pypcd4's splitting of fields with a COUNT above 1, and drop PCL's padding."""
    names = iter(records.dtype.names or ())
    columns = {}
    for name, count in zip(header.fields, header.count, strict=True):
        components = [records[next(names)] for _ in range(count)]
        if name.startswith("#"):  # pypcd4's name for `_`.
            continue
        if count == 1:
            columns[name] = components[0]
        elif header.data in ("ascii", "binary"):
            columns[name] = np.column_stack(components)
        else:  # PCL compresses field by field; pypcd4 takes that for component by component.
            columns[name] = np.concatenate(components).reshape(-1, count)
    return columns


def _unpack_colours(columns: Columns) -> Columns:
    for name, channels in (("rgb", COLOURS), ("rgba", (*COLOURS, "alpha"))):
        packed = columns.get(name)
        if packed is not None and packed.ndim == 1 and packed.itemsize == 4 and columns.keys().isdisjoint(channels):
            bits = columns.pop(name).view(np.uint32)
            columns |= {channel: (bits >> _CHANNEL_SHIFTS[channel]).astype(np.uint8) for channel in channels}
    return columns


def _pack_colours(columns: Columns) -> Columns:
    channels = eight_bit_colours(columns)
    if not channels or "rgb" in columns or "rgba" in columns:
        return columns
    if "alpha" in columns and columns["alpha"].dtype == np.uint8 and columns["alpha"].ndim == 1:
        channels["alpha"] = columns["alpha"]
    bits = np.bitwise_or.reduce([values.astype(np.uint32) << _CHANNEL_SHIFTS[n] for n, values in channels.items()])
    packed = {"rgba": bits} if "alpha" in channels else {"rgb": bits.view(np.float32)}
    return {name: values for name, values in columns.items() if name not in channels} | packed


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    pypcd4 = import_extra()
    columns = renamed_columns(_pack_colours(numeric_columns(cloud, lost, ("normal_x", "normal_y", "normal_z"))))
    width, height = cloud.metadata.get("grid", (0, 0))
    if width * height != len(cloud):
        width, height = len(cloud), 1
    viewpoint: tuple[float, ...] = _DEFAULT_VIEWPOINT
    if cloud.viewpoint is not None:
        viewpoint = (*cloud.viewpoint, *quaternion_from_rotation(cloud.metadata.get("sensor_rotation", np.eye(3))))
    header = pypcd4.MetaData(
        fields=tuple(columns),
        size=[values.itemsize for values in columns.values()],
        type=[values.dtype.kind.upper() for values in columns.values()],
        count=[values[0].size for values in columns.values()],
        points=len(cloud),
        width=width,
        height=height,
        viewpoint=viewpoint,
    )
    records = np.rec.fromarrays(list(flattened(columns).values()), header.build_dtype())
    pypcd4.PointCloud(header, records).save(path, pypcd4.Encoding.BINARY)
