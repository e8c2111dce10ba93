"""Between a cloud and a matrix whose columns have no names."""

from collections.abc import Mapping, Sequence

import numpy as np

from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import COLOURS, Columns, as_doubles, cast_exactly, cloud_from_columns, flattened, numeric_columns

# What a format's convention calls the columns that are neither points nor normals, by how many there are.
Conventions = Mapping[int, Sequence[str]]
_MOST_COLUMNS = 64


def cloud_from_matrix(matrix: np.ndarray, conventions: Conventions | None = None) -> PointCloud:
    if matrix.ndim == 3 and matrix.shape[2] == 3 and len(matrix) == 1:
        matrix = matrix[0]
    if matrix.ndim != 2 or matrix.shape[1] < 3 or matrix.dtype.kind not in "fiu":
        raise ValueError(f"holds {matrix.dtype} of shape {matrix.shape}, not numbers of shape (N, 3) or wider")
    if matrix.shape[1] > max(len(matrix), _MOST_COLUMNS):
        raise ValueError(f"holds an array of shape {matrix.shape}; transpose it so that each row is a point")
    return cloud_from_columns(name_columns(list(matrix.T), conventions))


def name_columns(columns: Sequence[np.ndarray], conventions: Conventions | None = None) -> Columns:
    """Name x, y and z; three columns of unit vectors as normals; three left-over columns of bytes as colours."""
    names = dict(enumerate(COORDINATES))
    for start in range(3, len(columns) - 2):
        if _are_unit_vectors(columns[start : start + 3]):
            names |= dict(enumerate(NORMALS, start))
            break
    others = [index for index in range(len(columns)) if index not in names]
    if conventions and len(others) in conventions:
        names |= dict(zip(others, conventions[len(others)], strict=True))
    elif len(others) == 3 and all(are_bytes(columns[index]) for index in others):
        names |= dict(zip(others, COLOURS, strict=True))
    return {names.get(index, f"column_{index + 1}"): values for index, values in enumerate(columns)}


def are_bytes(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiu" and cast_exactly(values, np.uint8) is not None


def _are_unit_vectors(components: Sequence[np.ndarray]) -> bool:
    if any(values.dtype.kind != "f" for values in components):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.sqrt(sum(np.square(values) for values in components))
    lengths = lengths[lengths > 0]  # Zero and NaN mark points that have no normal.
    return len(lengths) > 0 and bool(np.all(np.abs(lengths - 1) < 0.01))


def ordered_columns(cloud: PointCloud, lost: list[str], conventions: Conventions | None = None) -> Columns:
    """The columns in the order that readers expect. If reading would not restore their names, `lost` says so."""
    columns = flattened(numeric_columns(cloud, lost))
    columns = {name: columns[name] for name in (*COORDINATES, "intensity", *COLOURS) if name in columns} | columns
    numbered = {int(name[7:]) - 1: name for name in columns if name.startswith("column_") and name[7:].isdecimal()}
    order = [name for name in columns if name not in numbered.values()]
    for position, name in sorted(numbered.items()):
        order.insert(max(position, 3), name)
    if list(name_columns([columns[name] for name in order], conventions)) != order:
        lost.append(f"the names of the columns ({', '.join(order)})")
    return {name: columns[name] for name in order}


def matrix_from_cloud(cloud: PointCloud, lost: list[str], conventions: Conventions | None = None) -> np.ndarray:
    columns = ordered_columns(cloud, lost, conventions)
    if np.result_type(*{values.dtype for values in columns.values()}) == np.float64:
        columns = as_doubles(columns, lost)
    return np.column_stack(list(columns.values()))
