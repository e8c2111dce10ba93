"""PCL's PCD. pypcd4 refuses versions before 0.7, scrambles compressed arrays, and does not count the rows."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from malca.io.blocks import row_blocks
from malca.io.cloud import COORDINATES, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    cloud_from_columns,
    eight_bit_colours,
    has_colours,
    holds_exactly,
    numeric_columns,
    renamed_columns,
)
from malca.io.errors import check_holds, decoding
from malca.io.extras import require
from malca.io.frames import ReferenceFrame
from malca.io.polygons import colour_bytes
from malca.io.precision import check_float32_holds
from malca.io.records import bytes_left, check_nothing_follows, pack_records, parse_records, read_records

_IDENTITY = (0, 0, 0, 1, 0, 0, 0)
_SENSOR = "# sensor position"  # Viewers would apply a VIEWPOINT, so the sensor's own place goes in a comment.
_NORMALS = ("normal_x", "normal_y", "normal_z")
_CHANNEL_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_TYPES = {kind.upper() + size: np.dtype(f"<{kind}{size}") for kind in "iuf" for size in "1248"[2 * (kind == "f") :]}
_LZF_BEST_RATIO = 88
_MOST_VALUES_PER_POINT = 10_000


@dataclass(frozen=True)
class _Header:
    names: list[str]
    dtype: np.dtype  # With numbers for names, as PCL calls all its padding `_`.
    grid: tuple[int, int]
    pose: tuple[float, ...]
    sensor: np.ndarray | None
    encoding: str

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = _read_header(file)
        columns = {
            name: values for name, values in zip(header.names, _read_fields(file, header), strict=True) if name != "_"
        }
    _unpack_colours(columns)
    pose = None if header.pose == _IDENTITY else header.pose
    viewpoint = np.array(pose[:3]) if header.sensor is None and pose else header.sensor
    return replace(cloud_from_columns(columns, viewpoint, grid=header.grid), frame=ReferenceFrame(display_pose=pose))


def _read_header(file: BinaryIO) -> _Header:
    entries: dict[str, list[str]] = {}
    while "DATA" not in entries:
        if not (line := file.readline().decode("utf-8-sig", "replace")):
            raise ValueError("is truncated or not a PCD file: it has no DATA line")
        key, *words = line.replace(_SENSOR, "SENSOR").split() or [""]
        entries["FIELDS" if key == "COLUMNS" else key] = words

    def numbers(key: str, default: list[int], length: int) -> list[int]:
        words = entries.get(key, list(map(str, default)))
        if len(words) != length or not all(word.isdecimal() for word in words):
            raise ValueError(f"the header's {key} must be {length} whole numbers, not {' '.join(words)[:80]!r}")
        return list(map(int, words))

    # Before version 0.7, all but FIELDS and POINTS may be left out.
    if not (names := entries.get("FIELDS")):
        raise ValueError("the header has no FIELDS")
    if len(set(names) - {"_"}) != len(names) - names.count("_"):
        raise ValueError("the header's FIELDS name one twice")
    if ("SIZE" in entries) != ("TYPE" in entries):
        raise ValueError("the header has only one of SIZE and TYPE")
    sizes, counts = numbers("SIZE", [4] * len(names), len(names)), numbers("COUNT", [1] * len(names), len(names))
    codes = [f"{kind}{size}" for kind, size in zip(entries.get("TYPE", "F" * len(names)), sizes, strict=False)]
    if len(codes) != len(names) or not set(codes) <= set(_TYPES):
        raise ValueError(f"the header's TYPE and SIZE do not give each of its {len(names)} FIELDS a known type")
    if sum(counts) > _MOST_VALUES_PER_POINT:
        raise ValueError(f"the header's COUNT gives each point {sum(counts):,} values")
    stated = numbers("POINTS", [], 1) if "POINTS" in entries or "WIDTH" not in entries else []
    (width,), (height,) = numbers("WIDTH", stated, 1), numbers("HEIGHT", [1], 1)
    if stated and stated != [width * height]:
        raise ValueError(f"the header's WIDTH {width} by HEIGHT {height} is not POINTS {stated[0]}")
    pose = tuple(map(float, entries.get("VIEWPOINT", _IDENTITY)))
    if len(pose) != 7 or not np.isfinite(pose).all():
        raise ValueError("the header's VIEWPOINT must be seven numbers")
    if entries["DATA"] not in (["ascii"], ["binary"], ["binary_compressed"]):
        raise ValueError("the header's DATA must be ascii, binary or binary_compressed")
    shapes = [() if count == 1 else (count,) for count in counts]
    dtype = np.dtype(
        [(str(at), _TYPES[code], shape) for at, (code, shape) in enumerate(zip(codes, shapes, strict=True))]
    )
    sensor = np.array(entries["SENSOR"], np.float64) if len(entries.get("SENSOR", ())) == 3 else None
    return _Header(names, dtype, (width, height), pose, sensor, entries["DATA"][0])


def _read_fields(file: BinaryIO, header: _Header) -> list[np.ndarray]:
    dtypes = [header.dtype[at] for at in range(len(header.names))]
    if header.encoding == "binary_compressed" and header.count:
        data = _decompressed(file, header.count, header.count * header.dtype.itemsize)
        starts = header.count * np.cumsum([0, *(dtype.itemsize for dtype in dtypes)])  # Field after field.
        return [np.frombuffer(data, dtype, header.count, start) for dtype, start in zip(dtypes, starts, strict=False)]
    if header.encoding == "ascii":
        # A packed colour of type F is written as that float, or as the integer with its bits.
        flat = [
            "f8" if name in ("rgb", "rgba") and dtype == np.float32 else dtype.base
            for name, dtype in zip(header.names, dtypes, strict=True)
        ]
        parts = [code for code, dtype in zip(flat, dtypes, strict=True) for _ in range(int(np.prod(dtype.shape)))]
        records = parse_records(filter(bytes.strip, file), np.dtype([("", code) for code in parts]), header.count)
        records = records.view([("", code, dtype.shape) for code, dtype in zip(flat, dtypes, strict=True)])
    else:
        records = read_records(file, header.dtype, header.count)
    check_nothing_follows(file)
    fields = [records[name] for name in records.dtype.names or ()]
    return [
        values if values.dtype == dtype.base else _colour_bits(values)
        for values, dtype in zip(fields, dtypes, strict=True)
    ]


def _colour_bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.uint32 if holds_exactly(values, np.uint32) else np.float32)


def _decompressed(file: BinaryIO, count: int, size: int) -> bytes:
    check_holds(8, bytes_left(file), "bytes of compressed data")
    packed_size, unpacked_size = struct.unpack("<II", file.read(8))
    check_holds(packed_size, bytes_left(file), "bytes of compressed data")
    if unpacked_size != size or unpacked_size > _LZF_BEST_RATIO * packed_size:
        raise ValueError(f"the compressed data does not have the size of the header's {count:,} points")
    with decoding("compressed PCD"):
        data = require("lzf", "python-neo-lzf").decompress(file.read(packed_size), size)
        check_holds(size, len(data or b""), "bytes")
    return data


def _unpack_colours(columns: Columns) -> None:
    for name, channels in (("rgb", COLOURS), ("rgba", (*COLOURS, "alpha"))):
        if name in columns and columns[name].ndim == 1 and columns[name].itemsize == 4:
            bits = columns.pop(name).view(np.uint32)
            for channel in channels:  # Finer channels may stand beside the packed ones.
                columns.setdefault(channel, (bits >> _CHANNEL_SHIFTS[channel]).astype(np.uint8))


def _pack_colours(channels: Columns) -> np.ndarray:
    return np.bitwise_or.reduce([values.astype(np.uint32) << _CHANNEL_SHIFTS[n] for n, values in channels.items()])


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    """Coordinates and normals are float32: PCL and Open3D read doubles as zeros."""
    check_float32_holds(cloud.points)
    columns, channels = numeric_columns(cloud, lost, _NORMALS), {}
    if has_colours(columns) and "rgb" not in columns and "rgba" not in columns:
        channels = eight_bit_colours(columns)
        if "alpha" in columns and columns["alpha"].dtype == np.uint8 and columns["alpha"].ndim == 1:
            channels |= {"alpha": columns["alpha"]} if channels else {}
        columns = {name: values for name, values in columns.items() if name not in channels}
        if not channels and (rounded := colour_bytes(columns)) is not None:
            channels = dict(zip(COLOURS, rounded.T, strict=False))
    columns = renamed_columns(columns)
    singles = {*COORDINATES, *_NORMALS}  # And those that PCL's point types declare so, where no value changes.
    singles |= {name for name in ("intensity", "curvature") if name in columns and holds_exactly(columns[name], "f4")}
    fields = [
        (name, "<f4" if name in singles else v.dtype.newbyteorder("<"), v.shape[1:]) for name, v in columns.items()
    ]
    colour_name = "rgba" if "alpha" in channels else "rgb"
    dtype = np.dtype(fields + [(colour_name, "<u4" if "alpha" in channels else "<f4", ())] * bool(channels))

    with path.open("wb") as file:
        file.write(_header_text(cloud, dtype).encode())
        for rows in row_blocks(*columns.values(), *channels.values()):
            block = [values[rows] for values in columns.values()]
            if channels:
                block.append(_pack_colours({name: v[rows] for name, v in channels.items()}).view(dtype[colour_name]))
            file.write(pack_records(block, dtype))


def _header_text(cloud: PointCloud, dtype: np.dtype) -> str:
    width, height = cloud.metadata.get("grid", (0, 0))
    if width * height != len(cloud):
        width, height = len(cloud), 1
    pose, types = cloud.frame.display_pose, [dtype[name] for name in dtype.names or ()]
    lines: dict[str, Any] = {"# .PCD v0.7 - Point Cloud Data file": ["format"], "VERSION": [0.7]}
    if cloud.viewpoint is not None and not (pose and np.array_equal(pose[:3], cloud.viewpoint)):
        lines[_SENSOR] = cloud.viewpoint.tolist()
    lines |= {
        "FIELDS": dtype.names,
        "SIZE": [each.base.itemsize for each in types],
        "TYPE": [each.base.kind.upper() for each in types],
        "COUNT": [each.itemsize // each.base.itemsize for each in types],
        "WIDTH": [width],
        "HEIGHT": [height],
        "VIEWPOINT": [str(value).removesuffix(".0") for value in pose or _IDENTITY],
        "POINTS": [len(cloud)],
        "DATA": ["binary"],
    }
    return "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in lines.items())
