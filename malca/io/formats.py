"""Choosing a reader or a writer by a file's extension."""

import shutil
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from malca.io import e57, glb, headerless, las, npy, obj, off, pcd, ply, pth, ptx, stl, text, text_writer
from malca.io.atomic import atomic_write, check_destination
from malca.io.cloud import PointCloud
from malca.io.errors import DataLossWarning, StrPath, encoding, naming_file
from malca.io.foreign import as_cloud
from malca.io.magic import check_content


@dataclass(frozen=True)
class _Format:
    read: Callable[[Path], PointCloud]
    write: Callable[[Path, PointCloud, list[str]], None] | None  # Appends to the list what it could not store.
    import_extra: Callable[[], object] = lambda: None
    holds: tuple[str, ...] = ()  # Of "viewpoint", "crs", "faces" and the keys of a cloud's metadata["extras"].
    count_scans: Callable[[Path], int] | None = None
    read_scan: Callable[[Path, int], PointCloud] | None = None


_FORMATS = {
    ".ply": _Format(ply.read, ply.write, holds=("faces", "ply")),
    ".pcd": _Format(pcd.read, pcd.write, holds=("viewpoint",)),
    ".las": _Format(las.read, las.write, las.import_extra, ("crs", "las")),
    ".laz": _Format(las.read, las.write, las.import_compressor, ("crs", "las")),
    ".e57": _Format(
        e57.read,
        e57.write,
        e57.import_extra,
        ("viewpoint", "crs", "e57", "e57_photographs"),
        e57.count_scans,
        e57.read_scan,
    ),
    ".ptx": _Format(ptx.read, ptx.write, holds=("viewpoint",), count_scans=ptx.count_scans, read_scan=ptx.read_scan),
    ".npy": _Format(npy.read, npy.write),
    ".npz": _Format(npy.read_archive, npy.write_archive, holds=("faces", "npz")),
    **dict.fromkeys((".pth", ".pt"), _Format(pth.read, None)),
    ".bin": _Format(headerless.read, headerless.write),
    **dict.fromkeys(
        (".xyz", ".txt", ".csv", ".asc", ".pts", ".xyzn", ".xyzrgb"),
        _Format(text.read, text_writer.write, holds=("text",)),
    ),
    ".stl": _Format(stl.read, stl.write, holds=("faces",)),
    ".obj": _Format(obj.read, obj.write, holds=("faces", "obj")),
    ".off": _Format(off.read, off.write, holds=("faces",)),
    ".glb": _Format(glb.read, glb.write, glb.import_extra, ("faces", "glb")),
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


def count_scans(path: StrPath) -> int:
    """How many scans a file holds, without reading their points. Only E57 and PTX can hold more than one."""
    with naming_file(path):
        check_content(Path(path))
        counter = _format_of(Path(path)).count_scans
        return counter(Path(path)) if counter else 1


def read_scan(path: StrPath, index: int, *, columns: int | None = None) -> PointCloud:
    """One of the `count_scans` scans of a file, in the file's frame, with its sensor as the viewpoint."""
    with naming_file(path):
        check_content(Path(path))
        reader = _format_of(Path(path)).read_scan
        if index < 0 or (index > 0 and reader is None):
            raise ValueError(f"has no scan {index}")
        if reader:
            return reader(Path(path), index)
    return read_points(path, columns=columns)


def write_points(path: StrPath, cloud: Any) -> None:
    """Write a cloud, an (N, 3) array, or a trimesh or Open3D object atomically, in the extension's format.

    Warns with a `DataLossWarning` that lists anything the format cannot hold.
    """
    file_format = _writable_format(path)
    assert file_format.write is not None
    with naming_file(path):
        cloud = as_cloud(cloud)
    with naming_file(path), encoding(path), ExitStack() as files:
        temporary = files.enter_context(atomic_write(path))
        if len(cloud) == 0:
            raise ValueError("there are no points to write")
        lost = _beyond_format(cloud, file_format)
        file_format.write(temporary, cloud, lost)
        if file_format.write is las.write and (waveforms := las.external_waveforms(cloud)):
            shutil.copyfile(waveforms, files.enter_context(atomic_write(Path(path).with_suffix(waveforms.suffix))))
        if lost:  # Before the file is in place, so that warnings turned into errors leave nothing behind.
            warnings.warn(f"{path} is written without {'; '.join(dict.fromkeys(lost))}", DataLossWarning, stacklevel=2)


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
    present |= {"crs": "the coordinate system"} if cloud.frame.crs else {}
    present |= {"faces": "the faces"} if cloud.faces is not None else {}
    present |= cloud.metadata.get("extras", {})
    return [description for kind, description in present.items() if kind not in file_format.holds]
