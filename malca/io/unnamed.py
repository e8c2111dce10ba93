"""Between a cloud and a matrix whose columns have no names."""

from collections.abc import Mapping, Sequence

import numpy as np

from malca.io.blocks import sample_of
from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import COLOURS, Columns, cloud_from_columns, flattened, holds_exactly, numeric_columns

# What a format's convention calls the columns that are neither points nor normals, by how many there are.
Conventions = Mapping[int, Sequence[str]]
_MOST_COLUMNS = 64


def cloud_from_matrix(matrix: np.ndarray, conventions: Conventions | None = None) -> PointCloud:
    if matrix.ndim == 3 and matrix.shape[2] == 3 and len(matrix) == 1:
        matrix = matrix[0]
    if matrix.ndim != 2 or matrix.shape[1] < 2 or matrix.dtype.kind not in "fiu":
        raise ValueError(f"holds {matrix.dtype} of shape {matrix.shape}, not numbers of shape (N, 2) or wider")
    if matrix.shape[1] > max(len(matrix), _MOST_COLUMNS):
        raise ValueError(f"holds an array of shape {matrix.shape}; transpose it so that each row is a point")
    return cloud_from_columns(name_columns(list(matrix.T), conventions))


def name_columns(columns: Sequence[np.ndarray], conventions: Conventions | None = None) -> Columns:
    """Name x, y and z; three columns of unit vectors as normals; three left-over columns of bytes as colours."""
    if len(columns) == 2:
        columns = [*columns, np.zeros_like(columns[0])]
    names = dict(enumerate(COORDINATES))
    shares = {start: _share_of_unit_vectors(columns[start : start + 3]) for start in range(3, len(columns) - 2)}
    if shares and max(shares.values()) > 0.5:
        names |= dict(enumerate(NORMALS, max(shares, key=shares.__getitem__)))
    others = [index for index in range(len(columns)) if index not in names]
    if conventions and len(others) in conventions:
        names |= dict(zip(others, conventions[len(others)], strict=True))
    elif len(others) == 3 and all(are_bytes(columns[index]) for index in others):
        names |= dict(zip(others, COLOURS, strict=True))
    return {names.get(index, f"column_{index + 1}"): values for index, values in enumerate(columns)}


def are_bytes(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiu" and holds_exactly(values, np.uint8)


def _share_of_unit_vectors(components: Sequence[np.ndarray]) -> float:
    """Above a half for normals, though some be odd, or all be rounded to a decimal or two."""
    if any(values.dtype.kind not in "fi" for values in components):
        return 0.0
    sample = np.column_stack([sample_of(values) for values in components]).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.linalg.norm(sample, axis=1)
    misses = np.abs(lengths[lengths > 0] - 1)  # Zero and NaN mark points that have no normal.
    if not len(misses):
        return 0.0
    # Colours from 0 to 1 can be about as long as a normal, but are never negative, and seldom have just one decimal.
    is_coarse = (sample < 0).any() or np.nanmax(np.abs(sample * 10 - np.round(sample * 10))) < 1e-4
    closely = float(np.mean(misses < 0.01))
    return max(closely, 0.6 * float(np.mean(misses < 0.09)) + 0.01 * closely if is_coarse else 0.0)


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
