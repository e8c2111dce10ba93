"""4x4 transforms as the text that CloudCompare and `numpy.loadtxt` read."""

import numpy as np
from numpy.typing import ArrayLike

from malca.io.atomic import atomic_write
from malca.io.errors import StrPath, naming_file, regular_file

_SEPARATORS = str.maketrans(",;[]", "    ")


def as_transform(matrix: ArrayLike) -> np.ndarray:
    transform = np.asarray(matrix, np.float64)
    if transform.shape != (4, 4):
        raise ValueError(f"a transform must have shape (4, 4), not {transform.shape}")
    if not np.isfinite(transform).all():
        raise ValueError("the transform holds NaN or infinite values")
    if not np.allclose(transform[3], [0, 0, 0, 1], atol=1e-6):
        raise ValueError(f"a transform's last row must be 0 0 0 1, not {transform[3]}. Is the matrix transposed?")
    return transform


def read_transform(path: StrPath) -> np.ndarray:
    """Read four lines of four numbers as a (4, 4) float64 matrix."""
    with naming_file(path), regular_file(path).open(encoding="utf-8-sig") as file:
        rows = [cells for line in file if (cells := line.partition("#")[0].translate(_SEPARATORS).split())]
        if [len(row) for row in rows] != [4] * 4:
            raise ValueError(
                f"a transform is 4 lines of 4 numbers with decimal points, "
                f"but this has {sum(map(len, rows))} values on {len(rows)} lines"
            )
        return as_transform([[float(cell) for cell in row] for row in rows])


def write_transform(path: StrPath, matrix: ArrayLike) -> None:
    """Write a (4, 4) matrix atomically, with every digit."""
    lines = [" ".join(map(repr, row)) + "\n" for row in as_transform(matrix).tolist()]
    with atomic_write(path) as temporary:
        temporary.write_text("".join(lines), encoding="ascii")
