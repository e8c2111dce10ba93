"""NumPy's .npy: a matrix with a point in each row, or a structured array."""

from pathlib import Path

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import cloud_from_columns, columns_from_records
from malca.io.errors import decoding
from malca.io.unnamed import cloud_from_matrix, matrix_from_cloud


def read(path: Path) -> PointCloud:
    # Mapping refuses pickled objects, and a shape that the file is too short for.
    with decoding("a whole NumPy array of numbers"):
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    if array.dtype.names:
        return cloud_from_columns(columns_from_records(array.reshape(-1)))
    return cloud_from_matrix(array)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    with path.open("wb") as file:  # Given a name, NumPy would append .npy to .NPY.
        np.save(file, matrix_from_cloud(cloud, lost))
