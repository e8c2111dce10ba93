"""NumPy's .npy, a matrix with a point in each row or a structured array; and .npz, with one cloud among its arrays."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    cloud_from_columns,
    columns_from_records,
    find_coordinates,
    report_rounded,
)
from malca.io.errors import decoding
from malca.io.precision import coordinate_dtype
from malca.io.records import write_records
from malca.io.unnamed import cloud_from_matrix, ordered_columns

_POINTS = ("points", "xyz", "vertices", "positions", "coords", "coord", "pos", "pts", "cloud", "pcd")
_NORMALS, _COLOURS, _FACES = ("normals", "normal"), ("colors", "colours", "color", "rgb"), ("faces", "triangles")


def read(path: Path) -> PointCloud:
    # Mapping refuses pickled objects, and a shape that the file is too short for.
    with decoding("a whole NumPy array of numbers"):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    return _cloud_of(array)


def _cloud_of(array: np.ndarray) -> PointCloud:
    if array.dtype.names:
        return cloud_from_columns(columns_from_records(array.reshape(-1)), record_names=array.dtype.names)
    return cloud_from_matrix(array)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    with path.open("wb") as file:
        if "record_names" in cloud.metadata:
            columns = _all_columns(cloud)
            dtype = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
            _write_array(file, columns, dtype, (len(cloud),), dtype)
            return
        columns = ordered_columns(cloud, lost)
        item = np.result_type(coordinate_dtype(cloud), *{values.dtype for values in list(columns.values())[3:]})
        report_rounded(columns, lost)
        _write_array(file, columns, item, (len(cloud), len(columns)), np.dtype([(name, item) for name in columns]))


def _all_columns(cloud: PointCloud) -> Columns:
    """Under the names that the file gave them, and in its order."""
    columns = dict(zip(COORDINATES, cloud.points.astype(coordinate_dtype(cloud), copy=False).T, strict=True))
    columns |= {} if cloud.normals is None else dict(zip(NORMALS, cloud.normals.T, strict=True))
    spellings = cloud.metadata["spellings"]
    columns = {spellings.get(name, name): values for name, values in (columns | cloud.fields).items()}
    if any(values.dtype.hasobject for values in columns.values()):
        raise ValueError("a field holds Python objects, which cannot be stored")
    return {name: columns[name] for name in cloud.metadata["record_names"] if name in columns} | columns


def _write_array(file: IO[bytes], columns: Columns, dtype: np.dtype, shape: tuple[int, ...], row: np.dtype) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    write_records(file, columns, row)


def read_archive(path: Path) -> PointCloud:
    with path.open("rb") as file, decoding("a NumPy archive"), np.load(file) as archive:
        arrays = {name: np.asarray(archive[name]) for name in archive.files}
    return cloud_from_arrays(arrays)


def cloud_from_arrays(arrays: Columns) -> PointCloud:
    """One array of points, or one for each coordinate. Others of that length are its normals and fields."""
    keys = {}
    if find_coordinates(name for name, array in arrays.items() if array.ndim == 1):
        cloud = cloud_from_columns({name: arrays.pop(name) for name in find_coordinates(arrays)})
    else:
        keys["points"] = _name_of_points(arrays)
        cloud = _cloud_of(arrays.pop(keys["points"]))
    arrays = {name: array if array.flags.writeable else array.copy() for name, array in arrays.items()}
    normals, faces, fields = cloud.normals, None, cloud.fields
    for name, array in list(arrays.items()):
        if name.lower() in _FACES and array.shape[1:] == (3,) and faces is None:
            faces, keys["faces"] = arrays.pop(name), name
        elif name.lower() in _NORMALS and array.shape == cloud.points.shape and normals is None:
            normals, keys["normals"] = arrays.pop(name), name
        elif name.lower() in _COLOURS and array.shape == cloud.points.shape and "red" not in fields:
            fields, keys["colours"] = fields | dict(zip(COLOURS, arrays.pop(name).T, strict=True)), name
        elif array.ndim in (1, 2) and len(array) == len(cloud) and name not in fields:
            fields = fields | {name: arrays.pop(name)}
    extras = {"npz": f"the arrays {', '.join(arrays)}"} if arrays else {}
    return PointCloud(cloud.points, normals, None, fields, {"npz": (keys, arrays), "extras": extras}, faces)


def _name_of_points(arrays: Columns) -> str:
    shaped = [
        name
        for name, array in arrays.items()
        if (array.dtype.names or (array.ndim == 2 and array.shape[1] >= 2 and array.shape not in ((3, 3), (4, 4))))
        and name.lower() not in (*_NORMALS, *_COLOURS, *_FACES)
    ]
    names = [name for name in arrays if name.lower() in _POINTS] or shaped or list(arrays)
    if len(names) != 1:
        listing = ", ".join(f"{name} {arrays[name].shape}" for name in names) or "none"
        raise ValueError(f"holds no single cloud among its arrays ({listing}); call one 'points', or save it alone")
    return names[0]


def write_archive(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    keys, others = cloud.metadata.get("npz", ({}, {}))
    parts = {"points": cloud.points.astype(coordinate_dtype(cloud), copy=False), "normals": cloud.normals}
    arrays = {
        keys.get(name, name): array for name, array in (parts | {"faces": cloud.faces}).items() if array is not None
    }
    fields = dict(cloud.fields)
    if "colours" in keys and all(name in fields for name in COLOURS):
        arrays[keys["colours"]] = np.column_stack([fields.pop(name) for name in COLOURS])
    lost += [f"the field {name!r}, whose name is taken" for name in fields if name in arrays]
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (arrays | others | fields | arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
