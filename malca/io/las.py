"""LAS and LAZ, through laspy."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from malca.io import las_layout
from malca.io.blocks import BLOCK_ROWS, blocks_of, row_blocks
from malca.io.cloud import COORDINATES, PointCloud, are_finite, are_zeros, zeros_are_missing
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
from malca.io.errors import decoding
from malca.io.extras import require
from malca.io.frames import ReferenceFrame
from malca.io.las_crs import crs_of, set_crs
from malca.io.precision import allowed_error

_PACKAGE = "laspy[lazrs]"
_STORED_COORDINATES = ("X", "Y", "Z")
_LARGEST_STEP = 2**31 - 1


class _Source(NamedTuple):
    header: Any
    waveforms: bytes
    waveform_file: Path | None


def import_extra() -> ModuleType:
    return require("laspy", _PACKAGE)


def import_compressor() -> ModuleType:
    import_extra()
    return require("lazrs", _PACKAGE)


def read(path: Path) -> PointCloud:
    laspy = import_extra()
    las_layout.check_layout(path)
    with decoding("LAS"):
        # The parallel decoder trusts the chunk table, and ends the process if a damaged one exhausts memory.
        reader = laspy.open(path, laz_backend=laspy.LazBackend.Lazrs)
    with reader:
        header = reader.header
        if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
            raise ValueError(f"the header's scales {header.scales} or offsets {header.offsets} are unusable")
        laszip = [vlr.record_data_bytes() for vlr in header.vlrs.get("LasZipVlr")]
        if header.are_points_compressed:
            import_compressor()
            las_layout.check_chunk_table(path, header.offset_to_point_data)
        else:
            las_layout.check_point_count(path, header)
        with decoding(f"{header.point_count:,} LAS points, so it is truncated or damaged"):
            columns, last_points = _read_columns(reader)
    if header.are_points_compressed and laszip:
        las_layout.check_compressed_count(path, header, laszip[0], last_points)

    waveforms = las_layout.read_waveforms(path, header)
    if waveforms and header.evlrs:
        header.evlrs[:] = [vlr for vlr in header.evlrs if (vlr.user_id, vlr.record_id) != las_layout.WAVEFORM_RECORD]
    beside = [path.with_suffix(suffix).resolve() for suffix in (".wdp", ".WDP", ".wdz")]
    is_external = header.global_encoding.waveform_data_packets_external
    source = _Source(header, waveforms, next((file for file in beside if is_external and file.is_file()), None))
    extras = {"las": "the waveform data"} if source.waveforms or source.waveform_file else {}
    cloud = cloud_from_columns(columns, las=source, extras=extras)
    for block in blocks_of(cloud.points):  # Scaling leaves a missing return a rounding error away from zero.
        block[(np.abs(block) < 1e-3 * np.abs(header.scales)).all(axis=1)] = 0
    return replace(cloud, frame=ReferenceFrame(crs_of(header)))


def _read_columns(reader: Any) -> tuple[Columns, np.ndarray]:
    """The columns, and the last records as they are stored."""
    header = reader.header
    names = [*COORDINATES, *(name for name in header.point_format.dimension_names if name not in _STORED_COORDINATES)]
    empty = import_extra().ScaleAwarePointRecord.zeros(0, header=header)
    columns, recent, done = {name: np.array(empty[name]) for name in names}, [empty.array], 0
    # They grow by the block, because a compressed file's size says little about how many points it really holds.
    for block in reader.chunk_iterator(BLOCK_ROWS):
        for name, values in columns.items():
            values.resize((done + len(block), *values.shape[1:]), refcheck=False)
            values[done:] = block[name]
        recent, done = [recent[-1], block.array], done + len(block)
    return columns, np.concatenate(recent)


def external_waveforms(cloud: PointCloud) -> Path | None:
    """The .wdp file that must lie beside the cloud's LAS file, under the same name."""
    return cloud.metadata["las"].waveform_file if "las" in cloud.metadata else None


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    laspy, source = import_extra(), cloud.metadata.get("las")
    columns = {name: values for name, values in numeric_columns(cloud, lost).items() if name not in COORDINATES}
    widened: Columns = {}
    if source:
        header = copy.deepcopy(source.header)
        for vlrs in (header.vlrs, header.evlrs or []):  # A COPC index describes the old file's bytes.
            vlrs[:] = [vlr for vlr in vlrs if vlr.user_id != "copc"]
        columns = {cloud.metadata["spellings"].get(name, name): values for name, values in columns.items()}
        extra_names = header.point_format.extra_dimension_names
        header.remove_extra_dims([n for n in extra_names if n not in columns or not _holds(header, n, columns[n])])
        header.start_of_waveform_data_packet_record = 0
    else:
        header = laspy.LasHeader(version="1.4", point_format=7 if all(name in columns for name in COLOURS) else 6)
        header.global_encoding.wkt = True  # These point formats require it.
        columns |= (widened := eight_bit_colours(columns))
    minor_version = header.version.minor
    if minor_version == 0:  # laspy writes no 1.0, whose layout is that of 1.1.
        header.version = laspy.header.Version(1, 1)
    set_crs(header, cloud.frame.crs, lost)
    drops_zeros = _choose_grid(header, cloud, has_grid=source is not None)
    columns = _give_dimensions(header, columns, lost)

    written, compress = 0, path.suffix.lower() == ".laz"
    with path.open("w+b") as file:
        with laspy.LasWriter(file, header, do_compress=compress, closefd=False) as writer:
            for rows in row_blocks(cloud.points, *columns.values()):
                is_kept = _are_kept(cloud.points[rows], drops_zeros)
                block = {name: values[rows][is_kept] for name, values in columns.items()}
                block |= {name: block[name].astype(np.uint16) * 257 for name in widened}
                writer.write_points(_record_of(header, cloud.points[rows][is_kept], block))
                written += int(is_kept.sum())
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
        las_layout.set_minor_version(file, minor_version)
        if source and source.waveforms:
            las_layout.append_waveforms(file, source.waveforms, minor_version)
    if written < len(cloud):
        lost.append(f"{len(cloud) - written:,} points that are NaN, infinite or missing returns")


def _are_kept(points: np.ndarray, drops_zeros: bool) -> np.ndarray:
    return are_finite(points) & ~are_zeros(points) if drops_zeros else are_finite(points)


def _record_of(header: Any, points: np.ndarray, columns: Columns) -> Any:
    record = import_extra().ScaleAwarePointRecord.zeros(len(points), header=header)
    if len(points):
        for name, steps in zip(_STORED_COORDINATES, ((points - header.offsets) / header.scales).T, strict=True):
            record[name] = np.round(steps)
        if "return_number" not in columns:  # Zero is invalid, and filters discard such points.
            record["return_number"] = record["number_of_returns"] = np.ones(len(points), np.uint8)
        for name, values in columns.items():
            _store(record, name, values)
    return record


def _choose_grid(header: Any, cloud: PointCloud, has_grid: bool) -> bool:
    """Set scales and offsets that add no error to speak of. Returns whether the missing returns lie off that grid."""

    def finite_blocks() -> Iterator[np.ndarray]:
        return filter(len, (block[are_finite(block)] for block in blocks_of(cloud.points)))

    extremes = np.array([(block.min(axis=0), block.max(axis=0)) for block in finite_blocks()], np.float64).reshape(
        -1, 3
    )
    if not len(extremes):
        raise ValueError("LAS cannot hold NaN or infinite points, and there are no others")
    if has_grid and all(_lie_on_grid(block, header.scales, header.offsets) for block in finite_blocks()):
        return False
    if not zeros_are_missing(cloud):
        header.scales, header.offsets = _finest_grid(extremes)
        return False
    header.scales, header.offsets = _finest_grid(np.vstack([extremes, -extremes]))  # Around zero, which stays exact.
    returns = filter(len, (block[~are_zeros(block)] for block in finite_blocks()))
    extremes = np.array([(block.min(axis=0), block.max(axis=0)) for block in returns], np.float64).reshape(-1, 3)
    if not len(extremes) or header.scales[0] / 2 <= allowed_error(cloud.points):
        return False
    header.scales, header.offsets = _finest_grid(extremes)
    return True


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
        word = name if name.isascii() and len(name) <= 26 else header_word(name)[:26]  # Names have 32 bytes.
        if word in taken or word in laspy.point.dims.OLD_LASPY_NAMES:
            word = f"{word}_extra"
            lost.append(f"the name {name!r}: LAS reserves it for another type, so the values are in {word!r}")
        add_column(placed, word, values)
        header.add_extra_dim(laspy.ExtraBytesParams(next(reversed(placed)), values.dtype))
    return placed


def _holds(header: Any, name: str, values: np.ndarray) -> bool:
    if name in _STORED_COORDINATES or name not in header.point_format.dimension_names:
        return False
    for block in blocks_of(values):
        trial = import_extra().ScaleAwarePointRecord.zeros(len(block), header=header)
        try:
            _store(trial, name, block)
        except (OverflowError, ValueError):
            return False
        if not np.array_equal(trial[name], block, equal_nan=True):
            return False
    return True


def _store(record: Any, name: str, values: np.ndarray) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        record[name] = values.astype(np.asarray(record[:1][name]).dtype, copy=False)
