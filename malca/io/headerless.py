"""Headerless rows of little-endian float32, as in KITTI's .bin and nuScenes' .pcd.bin."""

from pathlib import Path

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.errors import StrPath
from malca.io.unnamed import cloud_from_matrix, matrix_from_cloud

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
    matrix = matrix_from_cloud(cloud, lost, _CONVENTIONS)
    with np.errstate(over="ignore"):
        narrow = matrix.astype("<f4")
    for what, part in (("coordinates", np.s_[:, :3]), ("fields", np.s_[:, 3:])):
        is_finite = np.isfinite(matrix[part]).all(axis=1)
        exact, rounded = matrix[part][is_finite], narrow[part][is_finite]
        if exact.size:
            errors, spreads = np.abs(exact - rounded).max(axis=0), np.ptp(exact, axis=0)
            if np.any(errors > 1e-6 * (spreads.max() if what == "coordinates" else spreads)):
                lost.append(f"the precision of the {what} (rounded by up to {errors.max():.2g})")
    narrow.tofile(path)
