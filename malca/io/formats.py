"""Choosing a reader or a writer by a file's extension."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from malca.io import e57, headerless, las, npy, pcd, ply, pth, text
from malca.io.atomic import atomic_write, check_destination
from malca.io.cloud import PointCloud
from malca.io.errors import DataLossWarning, StrPath, naming_file
from malca.io.magic import check_content


@dataclass(frozen=True)
class _Format:
    read: Callable[[Path], PointCloud]
    write: Callable[[Path, PointCloud, list[str]], None] | None  # Appends to the list what it could not store.
    import_extra: Callable[[], object] = lambda: None
    holds: tuple[str, ...] = ()  # "viewpoint", and the keys of a cloud's metadata["extras"] that it stores.


_FORMATS = {
    ".ply": _Format(ply.read, ply.write, holds=("ply_elements",)),
    ".pcd": _Format(pcd.read, pcd.write, pcd.import_extra, ("viewpoint",)),
    ".las": _Format(las.read, las.write, las.import_extra, ("las_crs",)),
    ".laz": _Format(las.read, las.write, las.import_compressor, ("las_crs",)),
    ".e57": _Format(e57.read, e57.write, e57.import_extra, ("viewpoint",)),
    ".npy": _Format(npy.read, npy.write),
    ".pth": _Format(pth.read, None),
    ".bin": _Format(headerless.read, headerless.write),
    ".pts": _Format(text.read, text.write_pts),
    **dict.fromkeys((".xyz", ".txt", ".csv", ".asc"), _Format(text.read, text.write)),
}
SUFFIXES = tuple(_FORMATS)


def read_points(path: StrPath, *, columns: int | None = None) -> PointCloud:
    """Read a point-cloud file of any format in `SUFFIXES`.

    Args:
        path: the file; its extension, in any case, names the format.
        columns: the number of floats per point in a headerless .bin file. Other formats ignore it.

    Raises:
        PointFileError: the file is damaged, ambiguous, empty or not what its extension says.
        ImportError: the format needs a library that is not installed.
    """
    file = Path(path)
    with naming_file(path):
        check_content(file)
        reader = _format_of(file).read
        cloud = headerless.read(file, columns) if reader is headerless.read else reader(file)
        if len(cloud) == 0:
            raise ValueError("holds no points")
    return cloud


def write_points(path: StrPath, cloud: PointCloud | ArrayLike) -> None:
    """Write a cloud or an (N, 3) array atomically, in the format that the extension names.

    Warns with a `DataLossWarning` that lists anything the format cannot hold.
    """
    file_format = _writable_format(path)
    assert file_format.write is not None
    with naming_file(path), atomic_write(path) as temporary:
        if not isinstance(cloud, PointCloud):
            cloud = PointCloud(np.asarray(cloud))
        if len(cloud) == 0:
            raise ValueError("there are no points to write")
        lost = _beyond_format(cloud, file_format)
        file_format.write(temporary, cloud, lost)
        if lost:  # Before the file is in place, so that warnings turned into errors leave nothing behind.
            warnings.warn(f"{path} is written without {'; '.join(lost)}", DataLossWarning, stacklevel=2)


def check_writable(path: StrPath) -> None:
    """Raise now what `write_points` would raise for the extension, a missing library or the folder."""
    _writable_format(path)


def _format_of(path: Path) -> _Format:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"unknown extension {path.suffix!r}; the known ones are {', '.join(SUFFIXES)}")
    return _FORMATS[path.suffix.lower()]


def _writable_format(path: StrPath) -> _Format:
    with naming_file(path):
        file_format = _format_of(Path(path))
        if file_format.write is None:
            raise ValueError("this format is only read; write .npy or .ply instead")
    file_format.import_extra()
    check_destination(path)
    return file_format


def _beyond_format(cloud: PointCloud, file_format: _Format) -> list[str]:
    """What the cloud has besides per-point data, and the format has no place for."""
    present = {"viewpoint": "the viewpoint"} if cloud.viewpoint is not None else {}
    present |= cloud.metadata.get("extras", {})
    return [description for kind, description in present.items() if kind not in file_format.holds]
