"""LAS and LAZ, through laspy."""

import copy
import struct
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from malca.io.cloud import COORDINATES, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    add_column,
    cloud_from_columns,
    eight_bit_colours,
    flattened,
    header_word,
    numeric_columns,
)
from malca.io.errors import check_holds, decoding
from malca.io.extras import require

_PACKAGE = "laspy[lazrs]"
_STORED_COORDINATES = ("X", "Y", "Z")
_BLOCK_POINTS = 1_000_000
_LARGEST_STEP = 2**31 - 1
_VLR_HEADER_SIZE = 54
_EVLR_HEADER_SIZE = 60


def import_extra() -> ModuleType:
    return require("laspy", _PACKAGE)


def import_compressor() -> ModuleType:
    import_extra()
    return require("lazrs", _PACKAGE)


def read(path: Path) -> PointCloud:
    laspy = import_extra()
    _check_layout(path)
    with decoding("LAS"):
        # The parallel decoder trusts the chunk table, and ends the process if a damaged one exhausts memory.
        reader = laspy.open(path, laz_backend=laspy.LazBackend.Lazrs)
    with reader:
        header = reader.header
        if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
            raise ValueError(f"the header's scales {header.scales} or offsets {header.offsets} are unusable")
        if header.are_points_compressed:
            import_compressor()
            _check_chunk_table(path, header.offset_to_point_data)
        else:
            held = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
            check_holds(header.point_count, held, "points")
        with decoding(f"{header.point_count:,} LAS points, so it is truncated or damaged"):
            # In blocks, because a compressed file's size says little about how many points it really holds.
            blocks = [block.array for block in reader.chunk_iterator(_BLOCK_POINTS)]
            array = np.concatenate([np.empty(0, header.point_format.dtype()), *blocks])
            del blocks
            record = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
            names = [name for name in header.point_format.dimension_names if name not in _STORED_COORDINATES]
            columns = {name: np.asarray(record[name]) for name in (*COORDINATES, *names)}
    has_crs = any(vlr.user_id == "LASF_Projection" for vlr in (*header.vlrs, *(header.evlrs or ())))
    return cloud_from_columns(columns, las=header, extras={"las_crs": "the coordinate system"} if has_crs else {})


def _check_layout(path: Path) -> None:
    """laspy loops over, and allocates for, whatever these counts say."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(247).ljust(247, b"\0")
        if not start.startswith(b"LASF"):
            raise ValueError("is not a LAS or LAZ file: it does not start with 'LASF'")
        points_offset, vlr_count = struct.unpack_from("<II", start, 96)
        check_holds(max(points_offset, vlr_count * _VLR_HEADER_SIZE, 227), size, "bytes before the points")
        position, evlr_count = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        for _ in range(evlr_count):
            check_holds(position + _EVLR_HEADER_SIZE, size, "bytes")
            file.seek(position + 20)
            position += _EVLR_HEADER_SIZE + int.from_bytes(file.read(8), "little")
            check_holds(position, size, "bytes")


def _check_chunk_table(path: Path, points_offset: int) -> None:
    """lazrs allocates for the number of chunks that the table states, and ends the process if that fails."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(points_offset)
        table_offset = int.from_bytes(file.read(8), "little", signed=True)
        if table_offset <= points_offset:  # A writer that could not seek puts the offset at the end.
            file.seek(size - 8)
            table_offset = int.from_bytes(file.read(8), "little")
        check_holds(table_offset + 8, size, "bytes")
        file.seek(table_offset + 4)
        check_holds(int.from_bytes(file.read(4), "little"), size, "chunks of at least a byte")


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    laspy = import_extra()
    columns = numeric_columns(cloud, lost)
    is_finite = np.isfinite(cloud.points).all(axis=1)
    if not is_finite.any():
        raise ValueError("LAS cannot hold NaN or infinite points, and there are no others")
    if not is_finite.all():
        lost.append(f"{np.count_nonzero(~is_finite):,} points that are NaN or infinite")
        columns = {name: values[is_finite] for name, values in columns.items()}
    for name in COORDINATES:
        del columns[name]
    points = cloud.points[is_finite].astype(np.float64, copy=False)

    if "las" in cloud.metadata:
        header = copy.deepcopy(cloud.metadata["las"])
        for vlrs in (header.vlrs, header.evlrs or []):  # A COPC index describes the old file's bytes.
            vlrs[:] = [vlr for vlr in vlrs if vlr.user_id != "copc"]
        header.remove_extra_dims([name for name in header.point_format.extra_dimension_names if name not in columns])
    else:
        header = laspy.LasHeader(version="1.4", point_format=7 if all(name in columns for name in COLOURS) else 6)
        header.global_encoding.wkt = True  # These point formats require it.
        columns |= {name: values.astype(np.uint16) * 257 for name, values in eight_bit_colours(columns).items()}
    if "las" not in cloud.metadata or not _lie_on_grid(points, header.scales, header.offsets):
        header.scales, header.offsets = _finest_grid(points)

    columns = _give_dimensions(header, columns, lost)
    record = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
    for axis, name in enumerate(_STORED_COORDINATES):
        record[name] = np.round((points[:, axis] - header.offsets[axis]) / header.scales[axis])
    if "return_number" not in columns:  # Zero is invalid, and filters discard such points.
        record["return_number"] = record["number_of_returns"] = np.ones(len(points), np.uint8)
    for name, values in columns.items():
        _store(record, name, values)
    with path.open("w+b") as file:
        laspy.LasData(header, record).write(file, do_compress=path.suffix.lower() == ".laz")


def _lie_on_grid(points: np.ndarray, scales: np.ndarray, offsets: np.ndarray) -> bool:
    steps = (points - offsets) / scales
    return bool(np.abs(steps).max() <= _LARGEST_STEP and np.abs(steps - np.round(steps)).max() < 1e-3)


def _finest_grid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A power of ten that gives the cloud's extent eight to nine digits, and an offset near its centre."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = 10.0 ** (np.floor(np.log10(max((high - low).max(), 1e-6))) - 8)
    return np.full(3, scale), np.round((low + high) / 2 / (scale * 1e7)) * (scale * 1e7)


def _give_dimensions(header: Any, columns: Columns, lost: list[str]) -> Columns:
    """Add an extra dimension for each column that no dimension of its name holds exactly."""
    laspy = import_extra()
    taken = {*header.point_format.dimension_names, *header.point_format.dtype().names, *COORDINATES}
    placed = {name: values for name, values in columns.items() if name in taken and _holds(header, name, values)}
    for name, values in flattened({name: columns[name] for name in columns if name not in placed}).items():
        word = header_word(name)[:26]  # Names have 32 bytes.
        if word in taken or word in laspy.point.dims.OLD_LASPY_NAMES:
            word = f"{word}_extra"
            lost.append(f"the name {name!r}: LAS reserves it for another type, so the values are in {word!r}")
        add_column(placed, word, values)
        header.add_extra_dim(laspy.ExtraBytesParams(next(reversed(placed)), values.dtype))
    return placed


def _holds(header: Any, name: str, values: np.ndarray) -> bool:
    if name in _STORED_COORDINATES or name not in header.point_format.dimension_names:
        return False
    samples = np.unique(values) if values.ndim == 1 else values
    trial = import_extra().ScaleAwarePointRecord.zeros(len(samples), header=header)
    try:
        _store(trial, name, samples)
    except (OverflowError, ValueError):
        return False
    return np.array_equal(trial[name], samples, equal_nan=True)


def _store(record: Any, name: str, values: np.ndarray) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        record[name] = values.astype(np.asarray(record[:1][name]).dtype, copy=False)
