"""Headerless rows of little-endian float32, as in KITTI's .bin and nuScenes' .pcd.bin."""

from pathlib import Path

import numpy as np

from malca.io.blocks import sample_of
from malca.io.cloud import PointCloud
from malca.io.columns import holds_exactly
from malca.io.errors import StrPath
from malca.io.precision import check_float32_holds
from malca.io.records import write_records
from malca.io.unnamed import cloud_from_matrix, ordered_columns

_CONVENTIONS = {1: ["intensity"], 2: ["intensity", "column_5"]}


def read(path: Path, columns: int | None = None) -> PointCloud:
    size = path.stat().st_size
    if size % 4:
        raise ValueError(f"truncated, or not float32: its {size:,} bytes are not a multiple of 4")
    values = np.fromfile(path, "<f4")
    if columns is None:
        columns = _recognised_columns(path, values)
    if columns < 3:
        raise ValueError(f"columns must be at least 3, not {columns}")
    if len(values) % columns:
        raise ValueError(f"truncated, or not {columns} columns wide: it holds {len(values):,} floats")
    return cloud_from_matrix(values.reshape(-1, columns), _CONVENTIONS)


def _recognised_columns(path: StrPath, values: np.ndarray) -> int:
    """The width of a layout that the values confirm. A wrong width would mix coordinates into the last column."""
    if str(path).lower().endswith(".pcd.bin"):
        if len(values) % 5 == 0 and np.isin(values[4::5], np.arange(128)).all():
            return 5
    elif len(values) % 4 == 0 and _within_unit_range(values[3::4]) and not _within_unit_range(values):
        return 4
    raise ValueError(
        "has no header, and is neither a whole KITTI scan (x, y, z, reflectance from 0 to 1) nor a nuScenes .pcd.bin. "
        "Give the number of floats per point as `columns`"
    )


def _within_unit_range(values: np.ndarray) -> bool:
    return not np.any((values < 0) | (values > 1))


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    check_float32_holds(cloud.points, ".ply, .npy, .las or .e57")
    columns = ordered_columns(cloud, lost, _CONVENTIONS)
    for name, values in list(columns.items())[3:]:
        if not holds_exactly(values, np.float32) and (values.dtype.kind != "f" or _rounding_shows(sample_of(values))):
            lost.append(f"the last digits of {name!r}")
    with path.open("wb") as file:
        write_records(file, columns, np.dtype([(name, "<f4") for name in columns]))


def _rounding_shows(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        return bool(len(values)) and np.abs(values - values.astype(np.float32)).max() > 1e-6 * (np.ptp(values) or 1)
